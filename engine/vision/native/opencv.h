// What gocv does not offer on OpenCV 4.6. An exception here ends the process, which is then started again.
#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
  int x, y, width, height, neighbours;
} CascadeHit;

void *cascade_open(const char *path);
int cascade_detect(void *cascade, void *picture, int least_neighbours, CascadeHit *hits, int most);

void *capture_open(const char *source);
double capture_fps(void *capture);
// If the source is JPEGs already, this makes capture_retrieve give their bytes, and returns 1.
int capture_pass_jpeg(void *capture);
int capture_grab(void *capture);
int capture_retrieve(void *capture, void *picture);
void capture_close(void *capture);

#ifdef __cplusplus
}
#endif
