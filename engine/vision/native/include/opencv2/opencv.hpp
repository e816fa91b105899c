// gocv includes this header, and OpenCV's own would need every module to be installed.
#include <opencv2/core.hpp>
#include <opencv2/imgcodecs.hpp>
#include <opencv2/imgproc.hpp>
