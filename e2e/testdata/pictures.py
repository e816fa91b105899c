"""Usage: pictures.py CLIP DIR  writes a frame as devices save it, and a YOLO model that finds red squares."""

import struct
import sys
from pathlib import Path

import cv2
import numpy as np
import onnx.helper
import onnx.parser

clip, folder = cv2.VideoCapture(sys.argv[1]), Path(sys.argv[2])
picture = [clip.read()[1] for _ in range(50)][-1]


def encode(picture, *settings):
    return cv2.imencode(".jpg", picture, settings)[1].tobytes()


def without_huffman_tables(data):
    while (at := data.find(b"\xff\xc4")) >= 0:
        data = data[:at] + data[at + 2 + int.from_bytes(data[at + 2 : at + 4], "big") :]
    return data


plain, sideways = encode(picture), encode(cv2.rotate(picture, cv2.ROTATE_90_COUNTERCLOCKWISE))
exif = b"Exif\0\0MM\0\x2a\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0"
red = np.zeros((64, 256, 3), np.uint8)
red[:, :64, 0] = red[:, 128:192, 2] = 255
for name, data in {
    "plain": plain,
    "webcam": without_huffman_tables(encode(picture, cv2.IMWRITE_JPEG_RST_INTERVAL, 8, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, 0x211111)),
    "padded": plain[:-2] + bytes(300) + plain[-2:] + bytes(100),
    "progressive": encode(picture, cv2.IMWRITE_JPEG_PROGRESSIVE, 1),
    "grey": encode(cv2.cvtColor(picture, cv2.COLOR_BGR2GRAY)),
    "phone": sideways[:2] + b"\xff\xe1\0" + bytes([len(exif) + 2]) + exif + sideways[2:] + plain,
    "red": encode(red),
}.items():
    (folder / f"{name}.jpg").write_bytes(data)

# A phone stores an upright video sideways, with a matrix in its track's header that turns it.
turned = cv2.rotate(picture, cv2.ROTATE_90_COUNTERCLOCKWISE)
film = cv2.VideoWriter(str(folder / "phone.mp4"), cv2.VideoWriter.fourcc(*"mp4v"), 5, turned.shape[1::-1])
for _ in range(10):
    film.write(turned)
film.release()
head, _, tail = (folder / "phone.mp4").read_bytes().rpartition(struct.pack(">9i", 1 << 16, 0, 0, 0, 1 << 16, 0, 0, 0, 1 << 30))
(folder / "phone.mp4").write_bytes(head + struct.pack(">9i", 0, 1 << 16, 0, -1 << 16, 0, 0, 0, 0, 1 << 30) + tail)

# Each cell of a 4×4 grid is a candidate, whose three scores are its mean red, green and blue.
boxes = [32 * (i % 4) + 16 for i in range(16)] + [32 * (i // 4) + 16 for i in range(16)] + [32] * 32
model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 17]>
squares (float[1,3,128,128] images) => (float[1,7,16] output0) <int64[3] shape = {{1,3,16}}, float[1,4,16] boxes = {{{str(boxes)[1:-1]}}}> {{
  means = AveragePool<kernel_shape=[32,32], strides=[32,32]>(images)
  scores = Reshape(means, shape)
  output0 = Concat<axis=1>(boxes, scores)
}}""")
onnx.helper.set_model_props(model, {"names": str({0: "red", 1: "green", 2: "blue"})})
onnx.save(model, folder / "squares.onnx")
