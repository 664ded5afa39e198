/* The interpreter's frames, in each version's spelling. The allocations extension uses it too. */
#pragma once
#include <Python.h>
#include <frameobject.h>

#if PY_VERSION_HEX < 0x030B0000
typedef PyFrameObject frame;
#define CURRENT_FRAME(state) ((state)->frame)
#elif PY_VERSION_HEX < 0x030D0000
typedef struct _PyInterpreterFrame frame;
#define CURRENT_FRAME(state) ((state)->cframe->current_frame)
#else
typedef struct _PyInterpreterFrame frame;
#define CURRENT_FRAME(state) ((state)->current_frame)
#endif

#if PY_VERSION_HEX < 0x030D0000
#define PyThreadState_GetUnchecked _PyThreadState_UncheckedGet
#endif

#if PY_MINOR_VERSION == 11
#include <internal/pycore_frame.h>
#endif

/* Borrowed. It is not a code object for the frames that the interpreter makes for itself. */
static inline PyObject *code_of(frame *frame)
{
#if PY_VERSION_HEX < 0x030C0000
    return (PyObject *)frame->f_code;
#else
    PyObject *code = PyUnstable_InterpreterFrame_GetCode(frame);
    Py_DECREF(code);
    return code;
#endif
}

/* cffi has no way to return an object, so Python passes the address of a list to put it in. */
static inline void append_object(uintptr_t object, uintptr_t list)
{
    PyGILState_STATE gil = PyGILState_Ensure();
    if (PyList_Append((PyObject *)list, (PyObject *)object) != 0)
        PyErr_Clear();
    PyGILState_Release(gil);
}
