"""Usage: frames.py CLIP DIR WIDTH HEIGHT moving|still  writes a clip's frames as JPEGs that fill the size.

A still clip stays on a frame for 90 of every 100, with a sensor's noise.
"""

import sys

import cv2
import numpy as np

clip, folder, width, height = cv2.VideoCapture(sys.argv[1]), sys.argv[2], int(sys.argv[3]), int(sys.argv[4])
random = np.random.default_rng(1)
clip.read()  # the first is blank
for number in range(200):
    if sys.argv[5] == "moving" or number % 100 < 10:
        frame = clip.read()[1]
    scale = max(width / frame.shape[1], height / frame.shape[0])
    picture = cv2.resize(frame, None, fx=scale, fy=scale)[:height, :width] + random.normal(0, 2, (height, width, 1))
    cv2.imwrite(f"{folder}/{number:03}.jpg", picture.clip(0, 255).astype(np.uint8), [cv2.IMWRITE_JPEG_QUALITY, 80])
