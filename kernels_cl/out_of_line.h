// For the body of a large CPU kernel. PoCL emits a kernel's code three times in each build, and a
// function that stays out of line once. It must not ask for its work-item, or PoCL inlines it.
#define OUT_OF_LINE static __attribute__((noinline))
