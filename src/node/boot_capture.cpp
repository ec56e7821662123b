#include "node/boot_capture.h"

#include <fcntl.h>

#include "node/apps.h"
#include "node/pins.h"
#include "sys/ids.h"

namespace paddock::node {
namespace {

Task<> start_apps(Vm& vm, egress::Gateways* gateways, const image::Image& image,
                  const image::Progress& report) {
  const image::Manifest& manifest = image.manifest;
  std::shared_ptr<void> until_ready;
  if (gateways != nullptr && !manifest.network.rules.empty()) {
    co_await vm.greet(image, gateways->authority_pem());
    co_await vm.open_tap();
    gateways->attach(manifest.tenant, {vm.id(), manifest.network}, vm.tap());
    until_ready.reset(gateways, [&](egress::Gateways* all) { all->detach(manifest.tenant, vm.id()); });
  }
  co_await vm.launch_apps();
  co_await wait_for_apps(*vm.agent(), manifest.apps, report);
}

Task<> boot_and_capture(Host& host, egress::Gateways* gateways, Vm& vm, const image::Image& image,
                        model::Size size, const fs::path& draft, const image::Progress& report) {
  report("booting");
  co_await vm.boot(image, size);
  co_await vm.warm_up(image);
  if (!image.manifest.apps.empty()) co_await start_apps(vm, gateways, image, report);
  co_await vm.agent()->settle(after(1min));
  const engine::Capture capture = co_await vm.capture(size);
  co_await host.workers.run([&] {
    const auto create = [&](const char* name) { return sys::open_file(draft / name, O_WRONLY | O_CREAT); };
    const sys::Fd memory = create(kBootMemoryFile);
    fs::resize_file(draft / kBootMemoryFile, size.memory_mib * kMiB);
    sys::copy_extents(capture.changed, capture.memory, sys::writer_to(memory));
    fs::permissions(draft / kBootMemoryFile, fs::perms(0444));  // For jails under other uids.
    sys::copy_sparse(sys::open_file(vm.folder().scratch_disk(), O_RDONLY).get(),
                     create(kBootScratchFile).get());
    sys::write_file(draft / kBootDevicesFile, capture.devices);
    sys::write_file(draft / kBootNamesFile, sys::read_file_if_exists(vm.folder().names()).value_or(""));
    if (!image.manifest.tenant.empty())
      sys::write_file(draft / kBootOwnerFile, fs::absolute(image.folder).native());
    // No two boots leave the same memory, so what lies on this one must not mistake another for it.
    sys::write_file(draft / kBootIdFile, sys::random_hex(16));
  });
}

}  // namespace

Task<> capture_boot(Host& host, egress::Gateways* gateways, const image::Image& image, model::Size size,
                    fs::path draft, const image::Progress& report) {
  Vm vm(host);
  co_await sys::finally(boot_and_capture(host, gateways, vm, image, size, draft, report), vm.destroy());
}

}  // namespace paddock::node
