// Makes the CPU build of PyTorch look like a job on a GPU: each of its operators launches a kernel of the stand-in's.
// As in PyTorch itself, the first operator starts the "GPU".
//
// By default the outermost operator launches, when it begins. With STANDIN_INNERMOST, the innermost operator that is no
// view launches when it ends, as on a GPU, and its kernel takes a nanosecond for each element of its inputs.
// With STANDIN_KERNEL_NS too, each kernel takes that long, `.item()` waits for the kernels, and attention plans for 10 ms at
// each size that it has not seen.
#include <ATen/core/ivalue.h>
#include <ATen/record_function.h>

#include <algorithm>
#include <chrono>
#include <mutex>
#include <set>
#include <string>
#include <thread>

#define _Thread_local __thread
extern "C" {
#include "../../standin/standin.h"
}

namespace {

struct Operator : at::ObserverContext {
  std::chrono::steady_clock::time_point start = std::chrono::steady_clock::now();
  bool is_all_reduce = false;
  std::string name;
  uint64_t elements = 1, launches_before = 0;
  // Whether it is within a product, which is one kernel however the CPU goes about it.
  bool is_inner = false, is_product = false;
};

thread_local int depth;
thread_local uint64_t launches;
thread_local bool is_in_product;
const bool innermost_launches = getenv("STANDIN_INNERMOST");
const int kernel_ns = standin_variable("STANDIN_KERNEL_NS");

// The stand-in keeps the pointer to a kernel's name.
const char* keep(const std::string& name) {
  static auto& names = *new std::set<std::string>;
  static std::mutex lock;
  std::lock_guard<std::mutex> held(lock);
  return names.insert(name).first->c_str();
}

bool has_any(const std::string& name, std::initializer_list<const char*> words) {
  return std::any_of(words.begin(), words.end(), [&](auto word) { return name.find(word) != name.npos; });
}

void begin_innermost(Operator& context, const at::RecordFunction& function) {
  for (auto& input : function.inputs())
    if (input.isTensor() && input.toTensor().defined() && !input.toTensor().unsafeGetTensorImpl()->has_symbolic_sizes_strides())
      context.elements += input.toTensor().numel();
  context.launches_before = launches;
  context.is_inner = is_in_product;
  context.is_product = !is_in_product && (has_any(context.name, {"mm", "flash_attention", "convolution_backward"}) || context.name == "_convolution");
  is_in_product |= context.is_product;
}

void end_innermost(const Operator& context) {
  is_in_product &= !context.is_product;
  bool is_view = context.name == "t" || context.name == "to" ||
                 has_any(context.name, {"view", "as_strided", "empty", "resolve_", "detach", "alias", "select", "slice", "expand", "squeeze",
                                        "permute", "transpose", "unbind", "reshape", "flatten", "narrow", "resize", "contiguous", "unfold"});
  if (context.is_inner || is_view || launches != context.launches_before) return;
  launches++;
  static std::set<uint64_t> planned;
  if (kernel_ns && context.name == "_local_scalar_dense") return standin_synchronize();
  if (kernel_ns && has_any(context.name, {"attention"}) && planned.insert(context.elements).second)
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  standin_duration = kernel_ns ? kernel_ns : context.elements;
  standin_launch(keep(context.name), PLAIN);
}

std::unique_ptr<at::ObserverContext> begin(const at::RecordFunction& function) {
  std::string name = function.name();
  bool is_operator = name.rfind("aten::", 0) == 0;
  if (!is_operator && name != "gloo:all_reduce") return nullptr;
  auto context = std::make_unique<Operator>();
  context->is_all_reduce = !is_operator;
  if (is_operator && depth++ == 0) {
    static std::once_flag started;
    std::call_once(started, [] { standin_start_process(), standin_start_gpu(); });
    bool is_foreach = name.rfind("aten::_foreach_", 0) == 0;
    if (!innermost_launches) standin_launch(keep(is_foreach ? "multi_tensor_apply_kernel" : name.substr(6)), PLAIN);
  }
  if (is_operator && innermost_launches) context->name = name.substr(6), begin_innermost(*context, function);
  return context;
}

// Gloo's all-reduce stands for NCCL's, whose kernel also lasts until the last rank has come.
void report_all_reduce(const Operator& all_reduce) {
  static std::once_flag joined;
  std::call_once(joined, [] { standin_enter_nccl("ncclCommInitAll", 7), standin_leave_nccl("ncclCommInitAll", 7); });
  standin_stream = 20;
  standin_duration = std::chrono::nanoseconds(std::chrono::steady_clock::now() - all_reduce.start).count();
  standin_enter_nccl("ncclAllReduce", 4096);
  standin_launch("ncclDevKernel_AllReduce", PLAIN);
  standin_leave_nccl("ncclAllReduce", 4096);
  standin_stream = 7;
  standin_duration = 1000;
}

void end(const at::RecordFunction&, at::ObserverContext* context) {
  auto* ended = static_cast<Operator*>(context);
  if (ended && ended->is_all_reduce) {
    report_all_reduce(*ended);
  } else if (ended) {
    depth--;
    if (innermost_launches) end_innermost(*ended);
  }
}

const auto handle = at::addGlobalCallback(at::RecordFunctionCallback(begin, end).needsInputs(innermost_launches));

}  // namespace
