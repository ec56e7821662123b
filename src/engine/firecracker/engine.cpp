#include "engine/firecracker/engine.h"

#include <sys/socket.h>

#include "engine/vmm.h"

namespace paddock::engine::firecracker {
namespace {

constexpr const char* kProgramInJail = "/vm/firecracker";
constexpr const char* kMemoryInJail = "/vm/memory";
// Raised with any change here that a captured machine would not survive.
constexpr int kFirecrackerDevicesVersion = 1;

// Beyond the jail's common set. Without `connect`, nothing comes of a guest's own vsock connections.
std::vector<jail::Syscall> firecracker_syscalls() {
  std::vector<jail::Syscall> calls = jail::allow(
      "accept4 bind fdatasync fsync ftruncate listen memfd_create mincore msync prctl recvfrom recvmsg "
      "seccomp sendmsg sendto "
      "timerfd_create timerfd_settime tkill");
  calls.push_back({.name = "socket", .mask = UINT32_MAX, .value = AF_UNIX});
  return calls;
}

// A bucket is refilled only when it runs dry, for all the time since, so a burst can be twice its size.
json::object token_bucket(double per_second) {
  constexpr int kSeconds = RateLimits::kBurstSeconds / 2;
  return {{"size", static_cast<std::uint64_t>(per_second * kSeconds)}, {"refill_time", kSeconds * 1000}};
}

json::object without_cpu_feature(const char* leaf, std::size_t ecx_bit) {
  json::object change{{"leaf", leaf}, {"subleaf", "0x0"}, {"flags", 0}};
  change["modifiers"].emplace_array().push_back(
      {{"register", "ecx"}, {"bitmap", "0b0" + std::string(ecx_bit, 'x')}});
  return change;
}

// By the path that each is sent to, in order.
json::object boot_requests(const model::Size& size, std::size_t template_disks, const RateLimits& limits) {
  const auto drive = [&](const std::string& id, const std::string& file, bool read_only) {
    return json::object{
        {"drive_id", id},
        {"path_on_host", file},
        {"is_root_device", false},
        {"is_read_only", read_only},
        {"cache_type", "Writeback"},  // The default ignores the guest's flushes.
        {"rate_limiter", json::object{{"bandwidth", token_bucket(limits.disk_mib_per_second * kMiB)},
                                      {"ops", token_bucket(limits.disk_operations_per_second)}}}};
  };
  const json::object network_limit{{"bandwidth", token_bucket(limits.network_mib_per_second * kMiB)}};
  // Its keyboard controller only resets the CPU, and probing it for more would take most of the boot.
  const std::string kernel_arguments = fmt::format("{} reboot=k i8042.noaux i8042.nomux i8042.dumbkbd {}=1",
                                                   kCommonKernelArguments, model::kVsockVariable);
  json::object requests{
      // Without dirty pages a capture goes by what is resident, and misses what the host has swapped out.
      {"/machine-config",
       json::object{
           {"vcpu_count", size.cpus}, {"mem_size_mib", size.memory_mib}, {"track_dirty_pages", true}}},
      // No vmx or svm: nested virtualisation is a large part of the host's kernel that no sandbox needs.
      {"/cpu-config", json::object{{"cpuid_modifiers", json::array{without_cpu_feature("0x1", 5),
                                                                   without_cpu_feature("0x80000001", 2)}}}},
      {"/boot-source", json::object{{"kernel_image_path", kKernelInJail},
                                    {"initrd_path", kInitramfsInJail},
                                    {"boot_args", kernel_arguments}}},
      {"/network-interfaces/net", json::object{{"iface_id", "net"},
                                               {"host_dev_name", jail::kTapName},
                                               {"guest_mac", model::kGuestMac},
                                               {"rx_rate_limiter", network_limit},
                                               {"tx_rate_limiter", network_limit}}},
      {"/vsock", json::object{{"guest_cid", 3}, {"uds_path", kVsockSocket}}},
      {"/balloon", json::object{{"amount_mib", 0}, {"deflate_on_oom", false}, {"free_page_reporting", true}}},
  };
  for (std::size_t i = 0; i < template_disks; ++i) {
    const std::string id = fmt::format("template{}", i);
    requests["/drives/" + id] = drive(id, template_in_jail(i), true);
  }
  requests["/drives/scratch"] = drive("scratch", kScratchInJail, false);
  requests["/actions"] = json::object{{"action_type", "InstanceStart"}};
  return requests;
}

Task<> put_all(FirecrackerMachine& machine, const json::object& requests) {
  for (const auto& request : requests) co_await machine.request("PUT", request.key(), request.value());
}

Task<std::unique_ptr<Machine>> start(std::unique_ptr<FirecrackerMachine> machine, json::object requests) {
  co_await sys::on_failure(put_all(*machine, requests), machine->kill());
  co_return machine;
}

}  // namespace

std::vector<std::string> command_line(const fs::path& program) {
  return {program, "--api-sock", kApiSocket, "--log-path", fmt::format("/proc/self/fd/{}", int{kLogFd})};
}

json::object restore_request(const std::optional<std::string>& memory_file) {
  return {{"snapshot_path", fmt::format("/proc/self/fd/{}", int{kImageDevicesFd})},
          {"mem_backend", json::object{{"backend_type", "File"},
                                       {"backend_path", memory_file.value_or(fmt::format(
                                                            "/proc/self/fd/{}", int{kImageMemoryFd}))}}},
          {"track_dirty_pages", true},
          {"resume_vm", true}};
}

FirecrackerEngine::FirecrackerEngine(Loop& loop, sys::Workers& workers, RateLimits limits)
    : loop_(loop),
      workers_(workers),
      limits_(limits),
      program_(find_firecracker()),
      fingerprint_(describe_build(program_.path) + describe_kvm() +
                   json::serialize(boot_requests({}, 1, limits))) {}

model::Fit FirecrackerEngine::fit() const {
  return {name(),
          fmt::format("Firecracker {}, devices {}", without_patch_level(program_.version),
                      kFirecrackerDevicesVersion),
          describe_cpu(true)};
}

FirecrackerMachine::Parts FirecrackerEngine::launch(const MachineSpec& spec,
                                                    const std::optional<BootFiles>& files,
                                                    const MemoryImage& image, const sys::Fd& devices) const {
  // A copy each, as its own jailer makes, so that no VMM can watch another through shared code pages.
  const fs::path own_copy = spec.folder / "firecracker";
  sys::copy_sparse(sys::open_file(program_.path, O_RDONLY).get(),
                   sys::open_file(own_copy, O_WRONLY | O_CREAT).get());
  fs::permissions(own_copy, fs::perms(0555));

  jail::Spec jail = jail_for(spec, files, firecracker_syscalls());
  allow_kvm(jail);
  jail.argv = command_line(kProgramInJail);
  jail.tap = jail::Tap::by_name;
  jail.run_folder_size = spec.size.memory_mib * kMiB + kMaxDeviceState;  // For its sockets, and a capture.
  jail.mounts.push_back({own_copy, kProgramInJail, jail::Access::execute});
  jail.mounts.push_back({"/dev/net/tun", "/dev/net/tun", jail::Access::device});
  if (image.memory_file) jail.mounts.push_back({*image.memory_file, kMemoryInJail, jail::Access::read});
  if (program_.needs_libraries) {
    for (const jail::Mount& library : jail::system_libraries()) jail.mounts.push_back(library);
  }

  sys::Fd console = make_output_pipe();
  sys::Fd log = make_output_pipe();
  sys::Process process = jail::launch(
      jail, console.get(), {log.get(), image.memory_file ? -1 : image.memory.get(), devices.get()});
  return {spec.folder, std::move(process), std::move(console), std::move(log), spec.stays_paused};
}

Task<std::unique_ptr<Machine>> FirecrackerEngine::boot(MachineSpec spec, BootFiles files) {
  FirecrackerMachine::Parts parts = co_await workers_.run([&] { return launch(spec, files, {}, {}); });
  co_return co_await start(std::make_unique<FirecrackerMachine>(loop_, workers_, std::move(parts)),
                           boot_requests(spec.size, spec.template_disks.size(), limits_));
}

Task<std::unique_ptr<Machine>> FirecrackerEngine::restore(MachineSpec spec, const MemoryImage& image,
                                                          const sys::Fd& devices) {
  FirecrackerMachine::Parts parts =
      co_await workers_.run([&] { return launch(spec, std::nullopt, image, devices); });
  if (spec.on_launch) spec.on_launch(parts.process);
  json::object requests{
      {"/snapshot/load", restore_request(image.memory_file ? std::optional(kMemoryInJail) : std::nullopt)}};
  requests.begin()->value().at("resume_vm") = !spec.stays_paused;
  co_return co_await start(std::make_unique<FirecrackerMachine>(loop_, workers_, std::move(parts)),
                           std::move(requests));
}

}  // namespace paddock::engine::firecracker
