//go:build native

#include "opencv.h"

#include <opencv2/objdetect.hpp>
#include <opencv2/videoio.hpp>

using cv::CascadeClassifier;
using cv::Mat;
using cv::VideoCapture;

void *cascade_open(const char *path) try {
  auto cascade = std::make_unique<CascadeClassifier>(path);
  return cascade->empty() ? nullptr : cascade.release();
} catch (const cv::Exception &) {
  return nullptr;
}

int cascade_detect(void *cascade, void *picture, int least_neighbours, CascadeHit *hits, int most) {
  std::vector<cv::Rect> boxes;
  std::vector<int> neighbours;
  static_cast<CascadeClassifier *>(cascade)->detectMultiScale(*static_cast<Mat *>(picture), boxes, neighbours, 1.1, least_neighbours - 1);
  int count = std::min(static_cast<int>(boxes.size()), most);
  for (int i = 0; i < count; i++) {
    hits[i] = {boxes[i].x, boxes[i].y, boxes[i].width, boxes[i].height, neighbours[i]};
  }
  return count;
}

void *capture_open(const char *source) {
  auto capture = std::make_unique<VideoCapture>(source, cv::CAP_FFMPEG);
  return capture->isOpened() ? capture.release() : nullptr;
}

double capture_fps(void *capture) { return static_cast<VideoCapture *>(capture)->get(cv::CAP_PROP_FPS); }

int capture_pass_jpeg(void *capture) {
  auto c = static_cast<VideoCapture *>(capture);
  int codec = static_cast<int>(c->get(cv::CAP_PROP_FOURCC));
  bool jpeg = codec == cv::VideoWriter::fourcc('M', 'J', 'P', 'G') || codec == cv::VideoWriter::fourcc('m', 'j', 'p', 'e');
  return jpeg && c->set(cv::CAP_PROP_FORMAT, -1);
}

int capture_grab(void *capture) { return static_cast<VideoCapture *>(capture)->grab(); }

int capture_retrieve(void *capture, void *picture) {
  auto c = static_cast<VideoCapture *>(capture);
  auto &p = *static_cast<Mat *>(picture);
  bool retrieved = c->retrieve(p);
#if CV_VERSION_MAJOR == 4 && CV_VERSION_MINOR == 6 // which turns a phone's upright video the wrong way
  if (retrieved && p.rows > 1 && static_cast<int>(c->get(cv::CAP_PROP_ORIENTATION_META)) % 180 != 0) {
    cv::flip(p, p, -1);
  }
#endif
  return retrieved;
}

void capture_close(void *capture) { delete static_cast<VideoCapture *>(capture); }
