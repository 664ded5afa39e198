/* `enable` and `disable` as built-in functions: they keep the GIL, and always cost the same. */
#include <Python.h>

#include "arch.h"

/* `bound` is (the counter's address, an object that keeps it alive, the error to raise). */
static PyObject *enable(PyObject *bound, PyObject *Py_UNUSED(arguments)) {
    struct counter *counter = PyLong_AsVoidPtr(PyTuple_GET_ITEM(bound, 0));
    if (!counter->open) return PyErr_Format(PyTuple_GET_ITEM(bound, 2), "the counter is closed");
    arch_request(enable_counter, counter);
    Py_RETURN_NONE;
}

static PyObject *disable(PyObject *bound, PyObject *Py_UNUSED(arguments)) {
    arch_request(disable_counter, PyLong_AsVoidPtr(PyTuple_GET_ITEM(bound, 0)));
    Py_RETURN_NONE;
}

static PyObject *bind_switch(PyObject *Py_UNUSED(module), PyObject *bound) {
    static PyMethodDef on = {"enable", enable, METH_NOARGS, NULL};
    static PyMethodDef off = {"disable", disable, METH_NOARGS, NULL};
    PyObject *address, *owner, *error;
    if (!PyArg_ParseTuple(bound, "O!OO", &PyLong_Type, &address, &owner, &error)) return NULL;
    return Py_BuildValue("NN", PyCFunction_New(&on, bound), PyCFunction_New(&off, bound));
}

int emulator_add_switch(const char *name) {
    static PyMethodDef functions[] = {{"bind_switch", bind_switch, METH_VARARGS, NULL}, {0}};
    /* An interpreter at a fixed, low address is within reach from anywhere. */
    uint64_t interpreter = (uint64_t)&PyBaseObject_Type;
    process.anchor = interpreter >> 32 ? interpreter : (uint64_t)functions;
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *module = PyImport_ImportModule(name);
    int result = module ? PyModule_AddFunctions(module, functions) : -1;
    Py_XDECREF(module);
    PyErr_Clear();
    PyGILState_Release(state);
    return result;
}
