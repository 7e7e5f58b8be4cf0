#include "../binding.h"

namespace opwright::masked {

void run_masked(const InstructionSet& kernels, int threads, PyObject* arguments) {
  const char* name;
  unsigned long long dims;
  PyObject *input, *mask, *cotangent, *output, *empty;
  Parameters parameters{};
  parse(arguments, "sOOOOKOddd", &name, &input, &mask, &cotangent, &output, &dims, &empty, &parameters.correction,
        &parameters.order, &parameters.eps);
  const bool backward = cotangent != Py_None;
  parameters.replaces_empty = empty != Py_None && !backward;
  if (parameters.replaces_empty) parameters.empty = PyFloat_AsDouble(empty);
  if (PyErr_Occurred()) throw PythonError{};
  Buffer given;
  if (backward) given = read_buffer(cotangent);
  const Job job = plan(name, read_buffer(input), read_buffer(mask), backward ? &given : nullptr, read_buffer(output),
                       dims, parameters, threads);
  WithoutGil released;
  kernels.masked(job);
}

}  // namespace opwright::masked
