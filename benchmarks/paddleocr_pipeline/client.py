"""A user's program, which knows nothing of phijax: it prints the text of each picture as JSON."""

import json
import sys

from paddleocr import PaddleOCR

models, uses_onednn, threads, *pictures = sys.argv[1:]
pipeline = PaddleOCR(
    text_detection_model_name="PP-OCRv3_mobile_det",
    text_detection_model_dir=f"{models}/ocr_det",
    text_recognition_model_name="en_PP-OCRv3_mobile_rec",
    text_recognition_model_dir=f"{models}/ocr_rec",
    use_doc_orientation_classify=False,
    use_doc_unwarping=False,
    use_textline_orientation=False,
    device="cpu",
    enable_mkldnn=uses_onednn == "True",
    cpu_threads=int(threads),
)
print(json.dumps([page["rec_texts"] for page in pipeline.predict_iter(pictures)]))
