// The Python module.
#include "binding.h"

#include <cstring>
#include <new>
#include <vector>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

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

}  // namespace

Buffer read_buffer(PyObject* description) {
  unsigned long long address;
  long long bytes, offset;
  int dtype;
  PyObject *shape, *strides;
  require(PyTuple_Check(description), "a tensor's description is not a tuple");
  parse(description, "KLLiOO", &address, &bytes, &offset, &dtype, &shape, &strides);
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

namespace {

// Takes the name of an instruction set, the number of threads, and a tuple of the function's own arguments.
template <Function* Run>
PyObject* entry(PyObject*, PyObject* all) {
  try {
    const char* set;
    int threads;
    PyObject* arguments;
    parse(all, "siO!", &set, &threads, &PyTuple_Type, &arguments);
    require(threads > 0, "the number of threads is not positive");
    Run(set_called(set), threads, arguments);
    Py_RETURN_NONE;
  } catch (const Refusal& refusal) {
    PyErr_SetString(PyExc_ValueError, refusal.reason);
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const PythonError&) {
  }
  return nullptr;
}

PyObject* instruction_sets(PyObject*, PyObject*) {
  PyObject* names = PyTuple_New(Py_ssize_t(kUsableSets.size()));
  for (size_t i = 0; names && i < kUsableSets.size(); ++i) {
    PyTuple_SetItem(names, Py_ssize_t(i), PyUnicode_FromString(kUsableSets[i].name));
  }
  return names;
}

// AMX, and VNNI on a CPU without AVX-512, multiply bytes faster than any kernel here.
bool has_faster_products() {
#if defined(__x86_64__)
  unsigned a, b, c, d;
  const bool amx = __get_cpuid_count(7, 0, &a, &b, &c, &d) && (d >> 25 & 1);
  return amx || (!__builtin_cpu_supports("avx512vnni") && __get_cpuid_count(7, 1, &a, &b, &c, &d) && (a >> 4 & 1));
#else
  return true;
#endif
}

PyObject* products(PyObject*, PyObject* name) {
  for (const NamedSet& set : kUsableSets) {
    if (PyUnicode_Check(name) && !PyUnicode_CompareWithASCIIString(name, set.name)) {
      return Py_BuildValue("iN", set.kernels->panel, PyBool_FromLong(has_faster_products()));
    }
  }
  return PyErr_Format(PyExc_ValueError, "this CPU has no such instruction set");
}

PyMethodDef methods[] = {
    {"instruction_sets", instruction_sets, METH_NOARGS, "The instruction sets that this CPU can run, slowest first."},
    {"products", products, METH_O, "For an instruction set: the width of a panel, and whether this CPU has faster ones."},
    {"masked", entry<masked::run_masked>, METH_VARARGS, nullptr},
    {"batch_norm", entry<quant::run_batch_norm>, METH_VARARGS, nullptr},
    {"add", entry<quant::run_add>, METH_VARARGS, nullptr},
    {"quantize", entry<quant::run_quantize>, METH_VARARGS, nullptr},
    {"dequantize", entry<quant::run_dequantize>, METH_VARARGS, nullptr},
    {"pool", entry<quant::run_pool>, METH_VARARGS, nullptr},
    {"group_steps", entry<quant::run_group_steps>, METH_VARARGS, nullptr},
    {"product", entry<quant::run_product>, METH_VARARGS, nullptr},
    {"attention", entry<quant::run_attention>, METH_VARARGS, nullptr},
    {"row_product", entry<quant::run_row_product>, METH_VARARGS, nullptr},
    {},
};

PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_native", nullptr, 0, methods, nullptr, nullptr, nullptr, nullptr};

}  // namespace
}  // namespace opwright

PyMODINIT_FUNC PyInit__native() { return PyModule_Create(&opwright::definition); }
