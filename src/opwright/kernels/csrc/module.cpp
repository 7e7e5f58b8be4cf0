// The Python module. It uses the stable ABI only, and checks every argument before a pointer is followed.
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <cstring>
#include <vector>

#include "instruction_set.h"

namespace opwright {
namespace {

struct NamedSet {
  const char* name;
  const InstructionSet* kernels;
};

// What this CPU can run, slowest first.
std::vector<NamedSet> usable_sets() {
  std::vector<NamedSet> sets{{"baseline", &baseline}};
#if defined(__x86_64__)
  __builtin_cpu_init();
  // Every CPU with these two also has F16C, which older compilers cannot ask about.
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) sets.push_back({"avx2", &avx2});
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl")) {
    sets.push_back({"avx512", &avx512});
  }
#endif
  return sets;
}

const std::vector<NamedSet> kUsableSets = usable_sets();

const InstructionSet& set_called(const char* name) {
  for (const NamedSet& set : kUsableSets) {
    if (!std::strcmp(set.name, name)) return *set.kernels;
  }
  throw Refusal{"this CPU has no such instruction set"};
}

// Python's error is already set.
struct PythonError {};

int read_sizes(PyObject* tuple, int64_t* sizes) {
  require(PyTuple_Check(tuple) && PyTuple_Size(tuple) <= kMaxRank, "a shape or its strides are not a short tuple");
  const int rank = int(PyTuple_Size(tuple));
  for (int dim = 0; dim < rank; ++dim) {
    sizes[dim] = PyLong_AsLongLong(PyTuple_GetItem(tuple, dim));
    if (PyErr_Occurred()) throw PythonError{};
    require(sizes[dim] >= 0, "an extent or a stride is negative");
  }
  return rank;
}

// From (the storage's address, its bytes, the offset in elements, the dtype, the shape, the strides).
Buffer read_buffer(PyObject* description) {
  unsigned long long address;
  long long bytes, offset;
  int dtype;
  PyObject *shape, *strides;
  require(PyTuple_Check(description), "a tensor's description is not a tuple");
  if (!PyArg_ParseTuple(description, "KLLiOO", &address, &bytes, &offset, &dtype, &shape, &strides)) throw PythonError{};
  require(dtype >= 0 && dtype < int(Dtype::Count), "unknown dtype");
  Buffer buffer;
  buffer.dtype = Dtype(dtype);
  buffer.rank = read_sizes(shape, buffer.shape);
  require(read_sizes(strides, buffer.strides) == buffer.rank, "a shape and its strides differ in length");

  // The limit leaves room for the products of sizes that plans are made of.
  constexpr int64_t kLimit = int64_t{1} << 56;
  int64_t last = offset, elements = 1, reach;
  for (int dim = 0; dim < buffer.rank; ++dim) {
    require(buffer.shape[dim] > 0, "a tensor is empty");
    require(!__builtin_mul_overflow(buffer.shape[dim], elements, &elements) && elements < kLimit &&
                !__builtin_mul_overflow(buffer.shape[dim] - 1, buffer.strides[dim], &reach) &&
                !__builtin_add_overflow(last, reach, &last),
            "a tensor is too large");
  }
  const int item = kItemSizes[dtype];
  require(address && offset >= 0 && bytes < kLimit && last < bytes / item, "a tensor reaches past the end of its storage");
  buffer.data = reinterpret_cast<char*>(address) + offset * item;
  return buffer;
}

class WithoutGil {
  PyThreadState* state = PyEval_SaveThread();

 public:
  ~WithoutGil() { PyEval_RestoreThread(state); }
};

template <void (*Function)(PyObject*)>
PyObject* entry(PyObject*, PyObject* arguments) {
  try {
    Function(arguments);
    Py_RETURN_NONE;
  } catch (const Refusal& refusal) {
    PyErr_SetString(PyExc_ValueError, refusal.reason);
  } catch (const PythonError&) {
  }
  return nullptr;
}

void run_masked(PyObject* arguments) {
  const char *set, *name;
  int threads;
  unsigned long long dims;
  PyObject *input, *mask, *cotangent, *output, *empty;
  masked::Parameters parameters{};
  if (!PyArg_ParseTuple(arguments, "sisOOOOKOddd", &set, &threads, &name, &input, &mask, &cotangent, &output, &dims,
                        &empty, &parameters.correction, &parameters.order, &parameters.eps)) {
    throw PythonError{};
  }
  const bool backward = cotangent != Py_None;
  parameters.replaces_empty = empty != Py_None && !backward;
  if (parameters.replaces_empty) parameters.empty = PyFloat_AsDouble(empty);
  if (PyErr_Occurred()) throw PythonError{};
  const Buffer given = read_buffer(backward ? cotangent : input);
  const masked::Job job = masked::plan(name, read_buffer(input), read_buffer(mask), backward ? &given : nullptr,
                                       read_buffer(output), dims, parameters, threads);
  const InstructionSet& kernels = set_called(set);
  WithoutGil released;
  kernels.masked(job);
}

PyObject* instruction_sets(PyObject*, PyObject*) {
  PyObject* names = PyTuple_New(Py_ssize_t(kUsableSets.size()));
  for (size_t i = 0; names && i < kUsableSets.size(); ++i) {
    PyTuple_SetItem(names, Py_ssize_t(i), PyUnicode_FromString(kUsableSets[i].name));
  }
  return names;
}

PyMethodDef methods[] = {
    {"instruction_sets", instruction_sets, METH_NOARGS, "The instruction sets that this CPU can run, slowest first."},
    {"masked", entry<run_masked>, METH_VARARGS, "A masked operator's forward or backward pass."},
    {},
};

PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_native", nullptr, 0, methods, nullptr, nullptr, nullptr, nullptr};

}  // namespace
}  // namespace opwright

PyMODINIT_FUNC PyInit__native() { return PyModule_Create(&opwright::definition); }
