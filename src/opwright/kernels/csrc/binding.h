// What the functions of the Python module share. They use the stable ABI only.
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "instruction_set.h"

namespace opwright {

// Python's error is already set.
struct PythonError {};

// From (the storage's address, its bytes, the offset in elements, the dtype, the shape, the strides).
Buffer read_buffer(PyObject* description);

template <class... Targets>
void parse(PyObject* arguments, const char* format, Targets*... targets) {
  if (!PyArg_ParseTuple(arguments, format, targets...)) throw PythonError{};
}

class WithoutGil {
  PyThreadState* state = PyEval_SaveThread();

 public:
  ~WithoutGil() { PyEval_RestoreThread(state); }
};

// Each checks all its arguments before a pointer is followed.
using Function = void(const InstructionSet& kernels, int threads, PyObject* arguments);
namespace masked {
Function run_masked;
}
namespace quant {
Function run_batch_norm, run_add, run_quantize, run_dequantize, run_pool, run_group_steps, run_product, run_row_product;
Function run_attention;
}

}  // namespace opwright
