#include "guest/identity.h"

#include <linux/random.h>
#include <sys/ioctl.h>

#include <ctime>

#include "guest/boot.h"
#include "sys/ids.h"
#include "sys/text.h"

namespace paddock::guest {
namespace {

// Writes over the old content, which needs no free block and costs less than truncating first.
void overwrite(const char* path, std::string_view content) {
  const sys::Fd file = sys::open_file(path, O_WRONLY | O_CREAT | O_NONBLOCK, 0644);
  sys::write_all(file.get(), content, path);
  if (::lseek(file.get(), 0, SEEK_END) > std::ssize(content)) {
    sys::check(::ftruncate(file.get(), std::ssize(content)), "shorten {}", path);
  }
}

std::string hosts_naming(std::string_view hostname) {
  constexpr std::string_view kOwnAddress = "127.0.1.1\t";
  const std::string before = sys::read_file_if_exists("/etc/hosts").value_or("127.0.0.1\tlocalhost\n");
  std::string hosts;
  for (const std::string_view line : sys::split(sys::trim(before), '\n')) {
    if (!line.starts_with(kOwnAddress)) hosts.append(line).push_back('\n');
  }
  return hosts.append(kOwnAddress).append(hostname).append("\n");
}

}  // namespace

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
  overwrite("/etc/machine-id", sys::random_hex(16) + "\n");
  overwrite("/etc/hostname", identity.hostname + "\n");
  overwrite("/etc/hosts", hosts_naming(identity.hostname));
}

}  // namespace paddock::guest
