"""An external detector: a Haar cascade on plain kafka-python.

Usage: worker.py BROKER [FRAMES_TOPIC RESULTS_TOPIC]

Install crc32c too, or kafka-python spends milliseconds on the checksum of each frame.
"""

import base64
import json
import sys
from typing import Any

import cv2
import numpy as np
from kafka import KafkaConsumer, KafkaProducer


def decode(jpeg: bytes, flags: int) -> Any:
    return cv2.imdecode(np.frombuffer(jpeg, np.uint8), flags)


def main() -> None:
    frames, results = sys.argv[2:] or ("video_frames", "cv_results")
    cascade = cv2.CascadeClassifier("/usr/share/opencv4/haarcascades/haarcascade_frontalface_default.xml")
    consumer = KafkaConsumer(frames, bootstrap_servers=sys.argv[1], group_id=frames + ".workers")
    producer = KafkaProducer(bootstrap_servers=sys.argv[1])
    for record in consumer:
        frame = json.loads(record.value)
        picture = decode(base64.b64decode(frame["frameBase64"]), cv2.IMREAD_GRAYSCALE)
        faces = np.array(cascade.detectMultiScale(picture, 1.1, 4)).tolist()
        detections = [{"objectType": "face", "boundingBox": [x, y, x + w, y + h]} for x, y, w, h in faces]
        answer = {"streamId": frame["streamId"], "timestamp": frame["timestamp"], "detections": detections}
        producer.send(results, json.dumps(answer).encode())


if __name__ == "__main__":
    main()
