"""An external worker with the built-in detector's model, reduced decode and motion gate, on librdkafka.

It takes the arguments of examples/video/worker.py, and its weights from the folder in TROUPE_MODELS.
"""

import base64
import json
import os
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from confluent_kafka import Consumer, Producer
from models import Detection, YuNet
from worker import decode


@dataclass
class Stream:
    size: tuple[int, int]
    thumbnail: Any = None
    found: list[Detection] = field(default_factory=list)
    reuses: int = 0
    changes: int = 0


model = YuNet(Path(os.environ["TROUPE_MODELS"]))
streams: dict[str, Stream] = {}


def detect(name: str, jpeg: bytes) -> list[Detection]:
    if name not in streams:
        streams[name] = Stream(decode(jpeg, cv2.IMREAD_GRAYSCALE).shape[1::-1])
    stream = streams[name]
    if stream.changes < 16 or stream.changes % 4 == 0:
        thumbnail = decode(jpeg, cv2.IMREAD_REDUCED_GRAYSCALE_8)
        if stream.thumbnail is not None and np.count_nonzero(cv2.absdiff(thumbnail, stream.thumbnail) >= 12) < 3:
            stream.changes, stream.reuses = 0, stream.reuses + 1
            if stream.reuses <= 25:
                return stream.found
        stream.thumbnail = thumbnail
    stream.found, stream.reuses, stream.changes = model(jpeg, stream.size), 0, stream.changes + 1
    return stream.found


broker, frames, results = sys.argv[1:]
consumer = Consumer({"bootstrap.servers": broker, "group.id": frames, "enable.auto.commit": False})
producer = Producer({"bootstrap.servers": broker, "acks": 1})
consumer.subscribe([frames])
while True:
    if (record := consumer.poll(1)) and not record.error():
        frame = json.loads(record.value() or b"")
        found = detect(frame["streamId"], base64.b64decode(frame.pop("frameBase64")))
        producer.produce(results, json.dumps(frame | {"detections": found}).encode())
        producer.poll(0)
