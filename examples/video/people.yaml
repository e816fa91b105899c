# Counts the people on a path, by the minute. CAMERA is a video file; for a real camera, write url: rtsp://… instead.
video:
  detectors:
    people: {kind: objects, classes: [person]}
  cameras:
    square: {file: "${CAMERA}", fps: 5}
  zones:
    square:
      path: [[0.3, 0.3], [1, 0.3], [1, 0.7], [0.3, 0.7]]

pipelines:
  visitors:
    from: detections
    time: time
    where: zone == "path"
    key: [streamId, zone]
    window: {size: 1m}
    aggregate:
      people: distinct(trackId)
