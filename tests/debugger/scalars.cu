// Arguments and locals of every scalar type, through loops, branches and scopes.
#include "stops.cuh"

extern "C" __global__ void k(int *out, int n) {
  long long s = 1LL << 40;
  short h = -n;
  float f = n * 0.5f;
  double d = n * 0.25;
  unsigned u = 0u - n;
  out[0] = h + f + d + u;  // stop 1: n = 5; s = 1099511627776; h = -5; f = 2.5; d = 1.25; u = 4294967291
  for (int i = 0; i < n; i++) {
    int square = i * i;
    out[1] = square;  // stop 4: i = 3; square = 9; s = 1099511627781
    if (i == 4) {
      int late = square / (n - 3);
      out[2] = late;  // stop 1: late = 8; i = 4
      break;
    }
    s += square;
  }
  {
    int f = n + 70;
    out[3] = f;  // stop 1: f = 75; s = 1099511627790
  }
  double ratio = d / f;
  out[4] = ratio + f;  // stop 1: f = 2.5; ratio = 0.5
  switch (n) {
    case 4: out[5] = 1; break;
    case 5: {
      int chosen = n * 3;
      out[6] = chosen;  // stop 1: chosen = 15
      break;
    }
    default: out[7] = 2;
  }
  out[8] = s + h;  // stop 1: s = 1099511627790; h = -5
}
