// The parts of libtorch that tch does not bind. Streams go through c10's device-independent
// interface, so this needs no CUDA header and builds against a CPU-only libtorch.

#include <ATen/Context.h>
#include <ATen/autocast_mode.h>
#include <ATen/record_function.h>
#include <c10/core/AutogradState.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <cstring>
#include <map>
#include <set>
#include <string>
#include <string_view>

namespace {

thread_local uint64_t operations = 0, waits = 0;
thread_local int depth = 0;

bool is_operator(const at::RecordFunction& call) {
  return std::strncmp(call.name(), "aten::", 6) == 0;
}

std::unique_ptr<at::ObserverContext> on_enter(const at::RecordFunction& call) {
  // What these give, or how large it is, depends on a tensor's values.
  static const std::set<std::string_view> waiting{
      "aten::item", "aten::is_nonzero", "aten::equal", "aten::nonzero", "aten::masked_select", "aten::_unique"};
  if (is_operator(call) && depth++ == 0) {
    operations++;
    waits += waiting.count(call.name());
  }
  return nullptr;
}

void on_leave(const at::RecordFunction& call, at::ObserverContext*) {
  if (is_operator(call)) depth--;
}

}  // namespace

extern "C" {

// Makes this thread's own stream on `gpu` current. Returns null, or why it could not.
const char* esper_use_stream(int gpu) noexcept {
  thread_local std::map<int, c10::Stream> streams;
  thread_local std::string error;
  try {
    const c10::Device device(c10::kCUDA, static_cast<c10::DeviceIndex>(gpu));
    const c10::impl::VirtualGuardImpl cuda(c10::kCUDA);
    cuda.setDevice(device);
    if (streams.count(gpu) == 0) streams.emplace(gpu, cuda.getStreamFromGlobalPool(device));
    cuda.exchangeStream(streams.at(gpu));
    return nullptr;
  } catch (const std::exception& cause) {
    error = cause.what();
    return error.c_str();
  }
}

// libtorch would otherwise run every backward pass of a GPU on one shared thread.
void esper_backward_on_this_thread() noexcept {
  c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
}

void esper_set_autocast(bool enabled) noexcept {
  for (const auto type : {c10::kCPU, c10::kCUDA}) {
    at::autocast::set_autocast_dtype(type, at::kBFloat16);
    at::autocast::set_autocast_enabled(type, enabled);
  }
  // A cached cast would outlive the optimiser step that changes its weight.
  at::autocast::set_autocast_cache_enabled(false);
}

void esper_set_arithmetic(bool deterministic, bool tf32) noexcept {
  at::Context& context = at::globalContext();
  context.setDeterministicAlgorithms(deterministic, false);
  context.setDeterministicCuDNN(deterministic);
  context.setDeterministicFillUninitializedMemory(false);
  context.setAllowTF32CuDNN(tf32);
}

// The operators called on this thread, not counting those that they call, since the first call of this on any.
uint64_t esper_count_operations(bool only_waits) noexcept {
  static const auto handle = at::addGlobalCallback(at::RecordFunctionCallback(on_enter, on_leave));
  (void)handle;
  return only_waits ? waits : operations;
}
}
