/* A library with one custom operator, NegPos, which splits a float matrix into its negative and positive parts.
 *
 * ONNX Runtime's wheels have no headers. Its C API is a table of functions that only ever grows at the end, so
 * this file calls them by their positions.
 */
#include <stddef.h>
#include <stdint.h>

enum {
    CreateCustomOpDomain = 26,
    CustomOpDomain_Add = 27,
    AddCustomOpDomain = 28,
    GetTensorMutableData = 51,
    GetDimensions = 62,
    GetTensorTypeAndShape = 65,
    KernelContext_GetInput = 90,
    KernelContext_GetOutput = 91,
    ReleaseTensorTypeAndShapeInfo = 99,
};
enum { API_VERSION = 1, FLOAT = 1, REQUIRED = 0 };

static void **api;
#define CALL(function, ...) ((void *(*)(__VA_ARGS__))api[function])

static float *values_of(void *tensor) {
    float *values;
    CALL(GetTensorMutableData, void *, float **)(tensor, &values);
    return values;
}

static void compute(void *kernel, void *context) {
    void *input, *info, *output;
    int64_t shape[2];
    CALL(KernelContext_GetInput, void *, size_t, void **)(context, 0, &input);
    CALL(GetTensorTypeAndShape, void *, void **)(input, &info);
    CALL(GetDimensions, void *, int64_t *, size_t)(info, shape, 2);
    CALL(ReleaseTensorTypeAndShapeInfo, void *)(info);
    for (size_t is_positive = 0; is_positive < 2; is_positive++) {
        CALL(KernelContext_GetOutput, void *, size_t, int64_t *, size_t, void **)(context, is_positive, shape, 2, &output);
        float *from = values_of(input), *to = values_of(output);
        for (int64_t i = 0; i < shape[0] * shape[1]; i++) to[i] = (from[i] > 0) == is_positive ? from[i] : 0;
    }
}

static void *create(void *op, void *functions, void *info) { return op; }
static void destroy(void *kernel) {}
static const char *name(void *op) { return "NegPos"; }
static const char *provider(void *op) { return NULL; }
static int type(void *op, size_t index) { return FLOAT; }
static int kind(void *op, size_t index) { return REQUIRED; }
static size_t inputs(void *op) { return 1; }
static size_t outputs(void *op) { return 2; }

static struct {
    uint32_t version;
    void *methods[32]; /* those of later versions stay null */
} op = {API_VERSION, {create, name, provider, type, inputs, type, outputs, compute, destroy, kind, kind}};

void *RegisterCustomOps(void *options, void **(**get_api)(uint32_t)) {
    void *domain;
    api = (*get_api)(API_VERSION);
    CALL(CreateCustomOpDomain, const char *, void **)("ai.onnx.contrib", &domain);
    CALL(CustomOpDomain_Add, void *, void *)(domain, &op);
    return CALL(AddCustomOpDomain, void *, void *)(options, domain);
}
