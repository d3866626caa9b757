"""The element types, which are NumPy's dtype objects. bfloat16 is loaded on first use."""

from ringleader.core.dtypes import named

bool = named("bool")
int8 = named("int8")
int16 = named("int16")
int32 = named("int32")
int64 = named("int64")
uint8 = named("uint8")
uint16 = named("uint16")
uint32 = named("uint32")
uint64 = named("uint64")
float16 = named("float16")
float32 = named("float32")
float64 = named("float64")
complex64 = named("complex64")
complex128 = named("complex128")
