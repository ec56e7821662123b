#include "guest/identity.h"

#include <linux/random.h>
#include <sys/ioctl.h>
#include <sys/mount.h>

#include <ctime>

#include "guest/boot.h"
#include "sys/ids.h"
#include "sys/json.h"
#include "sys/text.h"

namespace paddock::guest {
namespace {

constexpr const char* kBootIdFile = "/run/names/boot_id";
constexpr const char* kMachineIdFile = "/run/names/machine-id";
constexpr const char* kHostnameFile = "/run/names/hostname";
constexpr const char* kHostsFile = "/run/names/hosts";
constexpr const char* kEnvironmentFile = "/run/names/environment";
constexpr const char* kKeptHostsFile = "/etc/hosts.boot";

// The length seldom changes, and truncating costs more than the write.
void overwrite(const char* path, std::string_view content, mode_t mode = 0644) {
  const sys::Fd file = sys::open_file(path, O_WRONLY | O_CREAT, mode);
  sys::write_all(file.get(), content, path);
  if (::lseek(file.get(), 0, SEEK_END) > std::ssize(content)) {
    sys::check(::ftruncate(file.get(), std::ssize(content)), "shorten {}", path);
  }
}

std::string hosts_naming(std::string_view hostname) {
  constexpr std::string_view kOwnAddress = "127.0.1.1\t";
  const std::string before = sys::read_file(kHostsFile);
  std::string hosts;
  for (const std::string_view line : sys::split(sys::trim(before), '\n')) {
    if (!line.starts_with(kOwnAddress)) hosts.append(line).push_back('\n');
  }
  return hosts.append(kOwnAddress).append(hostname).append("\n");
}

}  // namespace

void prepare_name_files() {
  fs::create_directory(fs::path(kHostsFile).parent_path());
  for (const fs::path file : {kMachineIdFile, kHostnameFile, kHostsFile}) {
    const fs::path usual_place = "/etc" / file.filename();
    std::optional<std::string> content = sys::read_file_if_exists(usual_place);
    if (!content && file == kHostsFile) content = sys::read_file_if_exists(kKeptHostsFile);
    overwrite(file.c_str(), content.value_or(""));
    link_to(file, usual_place);
  }
  keep_hosts_file();
  // The kernel cannot change its boot id, so a file of ours covers it.
  overwrite(kBootIdFile, "");
  sys::check(::mount(kBootIdFile, "/proc/sys/kernel/random/boot_id", nullptr, MS_BIND, nullptr),
             "cover the boot id");
  // A user namespace may mount /proc only while some mount shows all of it.
  sys::make_private_directory("/run/paddock");
  fs::create_directory("/run/paddock/proc");
  sys::check(::mount("proc", "/run/paddock/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, nullptr),
             "mount a whole /proc");
}

void keep_hosts_file() {
  try {
    const std::string hosts = hosts_naming("sandbox");  // So that a new host name alone writes nothing.
    if (sys::read_file_if_exists(kKeptHostsFile) != hosts) overwrite(kKeptHostsFile, hosts);
  } catch (const Error& error) {
    static_cast<void>(std::fprintf(stderr, "paddock-guest: %s\n", error.what()));
  }
}

void refresh_clock_and_entropy(const link::Identity& identity) {
  const auto since_epoch = identity.now.time_since_epoch();
  const timespec time{.tv_sec = since_epoch / 1s, .tv_nsec = (since_epoch % 1s) / 1ns};
  sys::check(::clock_settime(CLOCK_REALTIME, &time), "set the clock");

  struct {
    int bits = 256;
    int size = 64;
    std::array<char, 64> bytes{};
  } entropy;
  identity.entropy.copy(entropy.bytes.data(), entropy.bytes.size());
  const sys::Fd random = sys::open_file("/dev/urandom", O_WRONLY);
  sys::check(::ioctl(random.get(), RNDADDENTROPY, &entropy), "add entropy");
  sys::check(::ioctl(random.get(), RNDRESEEDCRNG), "reseed the kernel");
}

void assume_names(const link::Identity& identity) {
  sys::check(::sethostname(identity.hostname.data(), identity.hostname.size()), "set the host name");
  overwrite(kBootIdFile, sys::format_uuid(sys::random_bytes(16)) + "\n");
  overwrite(kMachineIdFile, sys::random_hex(16) + "\n");
  overwrite(kHostnameFile, identity.hostname + "\n");
  overwrite(kHostsFile, hosts_naming(identity.hostname));
}

void publish_environment(const model::Environment& env) {
  try {
    overwrite(kEnvironmentFile, sys::encode(env), 0600);
  } catch (const Error& error) {  // A full /run must not keep the sandbox from waking.
    static_cast<void>(std::fprintf(stderr, "paddock-guest: %s\n", error.what()));
  }
}

}  // namespace paddock::guest
