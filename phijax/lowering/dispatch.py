import functools, jax
from jax import lax
from phijax.core.mode import mode_context
from phijax.lowering.variants import *
Choice=explain=None
use=mode_context
def current(): return mode_context.value
def tuned(definition):
    @functools.wraps(definition)
    def call(*a,**k):
        v=VARIANTS[definition.__name__].get('cpu')
        if v is None or current()=='xla': return definition(*a,**k)
        jax.eval_shape(lambda:definition(*a,**k))
        try: return lax.platform_dependent(cpu=lambda:v(*a,**k),default=lambda:definition(*a,**k))
        except Declined: return definition(*a,**k)
    return call
