/* Copies the dicts, lists and tuples of an elastic job's state, which it does at every step. */
#include "state.h"

typedef struct {
    PyObject *other;
    bool freezes;
} leaf_rule;

static PyObject *copy_item(PyObject *item, const leaf_rule *rule);

static bool is_scalar(PyObject *item) {
    return item == Py_None || PyFloat_CheckExact(item) || PyLong_CheckExact(item) ||
           PyBool_Check(item) || PyUnicode_CheckExact(item) || PyArray_IsScalar(item, Number);
}

/* If it is a view of a buffer that the next step writes, that write must fail too. */
static void freeze(PyObject *array) {
    while (array && PyArray_CheckExact(array) && PyArray_ISWRITEABLE((PyArrayObject *)array)) {
        PyArray_CLEARFLAGS((PyArrayObject *)array, NPY_ARRAY_WRITEABLE);
        array = PyArray_BASE((PyArrayObject *)array);
    }
}

/* These two walk their own shallow copy, which `other` cannot change under them. */
static PyObject *copy_dict(PyObject *dict, const leaf_rule *rule) {
    PyObject *result = PyDict_Copy(dict), *key, *value;
    for (Py_ssize_t at = 0; result && PyDict_Next(result, &at, &key, &value);) {
        PyObject *copy = copy_item(value, rule);
        if (!copy || (copy != value && PyDict_SetItem(result, key, copy) < 0)) Py_CLEAR(result);
        Py_XDECREF(copy);
    }
    return result;
}

static PyObject *copy_sequence(PyObject *sequence, const leaf_rule *rule) {
    PyObject *result = PySequence_List(sequence);
    for (Py_ssize_t i = 0; result && i < PyList_GET_SIZE(result); i++) {
        PyObject *copy = copy_item(PyList_GET_ITEM(result, i), rule);
        if (!copy || PyList_SetItem(result, i, copy) < 0) Py_CLEAR(result);
    }
    if (result && PyTuple_CheckExact(sequence)) Py_SETREF(result, PyList_AsTuple(result));
    return result;
}

static PyObject *copy_item(PyObject *item, const leaf_rule *rule) {
    if (rule->freezes && PyArray_CheckExact(item)) {
        freeze(item);
        return Py_NewRef(item);
    }
    bool is_dict = PyDict_CheckExact(item);
    if (!is_dict && !PyList_CheckExact(item) && !PyTuple_CheckExact(item))
        return is_scalar(item) ? Py_NewRef(item) : PyObject_CallOneArg(rule->other, item);
    if (Py_EnterRecursiveCall(" in the state")) return NULL;
    PyObject *result = is_dict ? copy_dict(item, rule) : copy_sequence(item, rule);
    Py_LeaveRecursiveCall();
    return result;
}

PyObject *py_copy_state(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (count != 3) return refuse("copy_state takes three arguments");
    return copy_item(args[2], &(leaf_rule){args[0], args[1] == Py_True});
}
