#include <Python.h>

/* The usable size of a block that came from a zone, or 0 for any other. */
size_t zoned_capacity(void *block);

/* Puts `ours` in front of both of Python's small-object domains. Its context in each is the
   allocator that it replaced. */
void take_over_allocators(PyMemAllocatorEx ours, PyMemAllocatorEx originals[2]);

#ifdef Py_GIL_DISABLED
#define ALLOCATOR_IS_REPLACEABLE 0 /* this build's collector finds objects through its own */
#else
#define ALLOCATOR_IS_REPLACEABLE 1
#endif
