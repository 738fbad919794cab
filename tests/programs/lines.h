// Code for both vendors' compilers, with lines in two files.
static inline FUNCTION float squared(float x) {
  return x * x + 0.5f;
}
