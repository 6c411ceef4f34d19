// Looks like a Python of the version in its argument, whose structs hold only bad pointers.
#include <string.h>
#include "double.h"

static const char *version;
static char state[512];
char PyCode_Type, PyUnicode_Type, PyBytes_Type, PyLong_Type, PyTuple_Type, PyList_Type, PyDict_Type;

const char *Py_GetVersion(void) { return version; }
void *PyGILState_GetThisThreadState(void) { return state; }
void *PyInterpreterState_Main(void) { return state; }
void *PyInterpreterState_ThreadHead(void *interpreter) { return state; }
int Py_IsFinalizing(void) { return 0; }

int main(int count, char **words) {
  version = words[1];
  memset(state, 0x41, sizeof state);
  for (int i = 0; i < 3; i++) double_launch("kernel", 1, 1000);
}
