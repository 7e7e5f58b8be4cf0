// The part of pybind11 that most extensions use. The real one takes ten seconds to compile, and serves all the others.
#pragma once

#include <functional>
#include <string>
#include <tuple>
#include <vector>

PyObject* THPVariable_Wrap(const at::TensorBase&);
extern PyObject* THPVariableClass;

namespace pybind11 {

// An argument is not of its parameter's type, so the next overload is tried.
struct Mismatch {};

template <typename T>
struct Caster;

template <>
struct Caster<at::Tensor> {
  static at::Tensor from(PyObject* object) {
    if (PyObject_IsInstance(object, THPVariableClass) != 1) throw Mismatch();
    PyObject* address = PyObject_GetAttrString(object, "_cdata");
    auto* impl = static_cast<c10::TensorImpl*>(PyLong_AsVoidPtr(address));
    Py_DECREF(address);
    return at::Tensor(c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>::reclaim_copy(impl));
  }
  static PyObject* to(const at::Tensor& tensor) { return THPVariable_Wrap(static_cast<const at::TensorBase&>(tensor)); }
};

template <typename T>
  requires std::is_arithmetic_v<T>
struct Caster<T> {
  static T from(PyObject* object) {
    if constexpr (std::is_same_v<T, bool>) {
      if (object != Py_None && !PyNumber_Check(object)) throw Mismatch();
      return PyObject_IsTrue(object) == 1;
    } else if constexpr (std::is_floating_point_v<T>) {
      double value = PyFloat_AsDouble(object);
      if (PyErr_Occurred()) throw Mismatch();
      return value;
    } else {
      long long value = PyFloat_Check(object) ? throw Mismatch() : PyLong_AsLongLong(object);
      if (PyErr_Occurred() || static_cast<long long>(T(value)) != value || (value < 0 && T(-1) > 0)) throw Mismatch();
      return value;
    }
  }
  static PyObject* to(T value) {
    if constexpr (std::is_same_v<T, bool>) return PyBool_FromLong(value);
    return std::is_floating_point_v<T> ? PyFloat_FromDouble(value) : PyLong_FromLongLong(value);
  }
};

template <>
struct Caster<std::string> {
  static std::string from(PyObject* object) { return PyUnicode_Check(object) ? PyUnicode_AsUTF8(object) : throw Mismatch(); }
  static PyObject* to(const std::string& text) { return PyUnicode_FromString(text.c_str()); }
};

template <typename T>
struct Caster<std::optional<T>> {
  static std::optional<T> from(PyObject* object) {
    return object == Py_None ? std::nullopt : std::optional<T>(Caster<T>::from(object));
  }
  static PyObject* to(const std::optional<T>& value) { return value ? Caster<T>::to(*value) : Py_NewRef(Py_None); }
};

template <typename T>
struct Caster<std::vector<T>> {
  static std::vector<T> from(PyObject* object) {
    if (!PyList_Check(object) && !PyTuple_Check(object)) throw Mismatch();
    std::vector<T> items;
    for (Py_ssize_t k = 0; k < PySequence_Fast_GET_SIZE(object); k++) {
      items.push_back(Caster<T>::from(PySequence_Fast_GET_ITEM(object, k)));
    }
    return items;
  }
  static PyObject* to(const std::vector<T>& items) {
    PyObject* list = PyList_New(items.size());
    for (size_t k = 0; k < items.size(); k++) PyList_SET_ITEM(list, k, Caster<T>::to(items[k]));
    return list;
  }
};

template <>
struct Caster<c10::IntArrayRef> : Caster<std::vector<int64_t>> {};

template <typename... T>
struct Caster<std::tuple<T...>> {
  static PyObject* to(const std::tuple<T...>& items) {
    PyObject* tuple = PyTuple_New(sizeof...(T));
    Py_ssize_t k = 0;
    std::apply([&](const T&... each) { (PyTuple_SetItem(tuple, k++, Caster<T>::to(each)), ...); }, items);
    return tuple;
  }
};

struct none {};

struct arg {
  const char* name;
  PyObject* otherwise = nullptr;

  explicit arg(const char* name) : name(name) {}
  arg operator=(none) { return otherwise = Py_None, *this; }
  arg operator=(std::nullopt_t) { return *this = none(); }
  template <typename T>
  arg operator=(const T& value) { return otherwise = Caster<T>::to(value), *this; }
};

struct Overload {
  std::vector<arg> names;
  size_t count;
  std::function<PyObject*(PyObject**)> call;

  // Null, with no error set, if the arguments do not fit.
  PyObject* try_with(PyObject* args, PyObject* kwargs) const {
    std::vector<PyObject*> given(PySequence_Fast_ITEMS(args), PySequence_Fast_ITEMS(args) + PyTuple_GET_SIZE(args));
    Py_ssize_t unused = kwargs ? PyDict_Size(kwargs) : 0;
    for (size_t k = given.size(); k < names.size(); k++) {
      PyObject* value = kwargs ? PyDict_GetItemString(kwargs, names[k].name) : nullptr;
      unused -= value != nullptr;
      if (!value && !names[k].otherwise) return nullptr;
      given.push_back(value ? value : names[k].otherwise);
    }
    try {
      return given.size() == count && !unused ? call(given.data()) : nullptr;
    } catch (const Mismatch&) {
      return PyErr_Clear(), nullptr;
    }
  }
};

struct Function {
  std::string name;
  std::vector<Overload> overloads;
  PyMethodDef definition;

  static PyObject* call(PyObject* capsule, PyObject* args, PyObject* kwargs) {
    auto* self = static_cast<Function*>(PyCapsule_GetPointer(capsule, nullptr));
    try {
      for (const Overload& each : self->overloads) {
        if (PyObject* result = each.try_with(args, kwargs)) return result;
      }
      PyErr_Format(PyExc_TypeError, "%s(): incompatible function arguments", self->name.c_str());
    } catch (const c10::Error& error) {
      PyObject* kind = PyExc_RuntimeError;
      if (dynamic_cast<const c10::ValueError*>(&error)) kind = PyExc_ValueError;
      if (dynamic_cast<const c10::IndexError*>(&error)) kind = PyExc_IndexError;
      if (dynamic_cast<const c10::TypeError*>(&error)) kind = PyExc_TypeError;
      if (dynamic_cast<const c10::NotImplementedError*>(&error)) kind = PyExc_NotImplementedError;
      PyErr_SetString(kind, error.what_without_backtrace());
    } catch (const std::invalid_argument& error) {
      PyErr_SetString(PyExc_ValueError, error.what());
    } catch (const std::exception& error) {
      PyErr_SetString(PyExc_RuntimeError, error.what());
    }
    return nullptr;
  }
};

class module_ {
 public:
  explicit module_(PyObject* module) : module_object_(module) {}

  template <typename Callable, typename... Extra>
  module_& def(const char* name, Callable callable, const Extra&... extra) {
    Overload overload = overload_of(+callable);
    (note(overload, extra), ...);
    Function*& function = functions_[name];
    if (!function) {
      function = new Function{name};
      function->definition = {function->name.c_str(), PyCFunction(Function::call), METH_VARARGS | METH_KEYWORDS, nullptr};
      PyObject* home = PyModule_GetNameObject(module_object_);
      PyModule_AddObject(module_object_, name, PyCFunction_NewEx(&function->definition, PyCapsule_New(function, nullptr, nullptr), home));
    }
    function->overloads.push_back(overload);
    return *this;
  }

  std::string& doc() { return doc_; }

 private:
  static void note(Overload&, const char*) {}
  static void note(Overload& overload, const arg& name) { overload.names.push_back(name); }

  template <typename Result, typename... Parameter>
  static Overload overload_of(Result (*function)(Parameter...)) {
    auto call = [function](PyObject** given) {
      std::tuple<decltype(Caster<std::decay_t<Parameter>>::from(nullptr))...> values{Caster<std::decay_t<Parameter>>::from(*given++)...};
      if constexpr (std::is_void_v<Result>) {
        return std::apply(function, values), Py_NewRef(Py_None);
      } else {
        return Caster<std::decay_t<Result>>::to(std::apply(function, values));
      }
    };
    return {{}, sizeof...(Parameter), call};
  }

  PyObject* module_object_;
  std::map<std::string, Function*> functions_;
  std::string doc_;
};

using module = module_;

}  // namespace pybind11

namespace py = pybind11;

#define OPWRIGHT_MODULE(name, variable)                                    \
  static void opwright_bind(pybind11::module_&);                           \
  extern "C" PyObject* PyInit_##name() {                                   \
    static PyModuleDef definition{PyModuleDef_HEAD_INIT, #name, nullptr, -1}; \
    PyObject* made = PyModule_Create(&definition);                         \
    pybind11::module_ module(made);                                        \
    return opwright_bind(module), made;                                    \
  }                                                                        \
  static void opwright_bind(pybind11::module_& variable)
#define PYBIND11_MODULE(name, variable) OPWRIGHT_MODULE(name, variable)
