// Vectors of WIDTH lanes, of any type. A boolean is an `int` of 0 or -1.

#include "types.h"

#define VECTOR(type) JOIN(type, WIDTH)
typedef VECTOR(int) intv;

#ifdef __clang__
#define CONVERT(x, type) __builtin_convertvector(x, VECTOR(type))
#else
#define CONVERT(x, type) JOIN(convert_, VECTOR(type))(x)
#endif
#define MASK(comparison) CONVERT(comparison, int)
