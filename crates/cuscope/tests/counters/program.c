// Launches `fill` and `copy(float*)` in turn, the copies lasting 1 to 4 ns, and exits with status 3.
// With an argument, it leaves by `_exit`.
#include "double.h"
#include <unistd.h>

int main(int count, char **arguments) {
  for (int round = 1; round <= 4; round++) {
    double_launch("fill", 7, 100);
    double_launch("_Z4copyPf", 7, round);
  }
  if (count > 1) _exit(3);
  return 3;
}
