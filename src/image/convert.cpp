#include "image/convert.h"

#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>

#include "image/layers.h"
#include "jail/jail.h"
#include "sys/text.h"

namespace paddock::image {
namespace {

constexpr Duration kConversionPatience = 1h;
constexpr Duration kKillPatience = 60s;
constexpr std::size_t kMaxLayersConverted = 500;
constexpr std::uint64_t kConverterMemory = 2 * kGiB;
// A disk has holes: at the end of each layer, and in the groups that many small files call for.
constexpr std::uint64_t kRoomForHoles = 16 * kGiB;
constexpr std::size_t kMaxVerdictSize = 16 * kKiB;

constexpr int kOwnProgramFd = jail::kFirstFd;
constexpr int kDiskFd = kOwnProgramFd + 1;
constexpr int kFirstLayerFd = kDiskFd + 1;

// The converter's argument.
struct Order {
  std::vector<std::string> layer_names;
  bool is_layer = false;
  std::uint64_t max_bytes = 0;
};
BOOST_DESCRIBE_STRUCT(Order, (), (layer_names, is_layer, max_bytes))

// Its output.
struct Verdict {
  bool is_made = false;
  std::optional<ErrorKind> error;
  std::string message;
};
BOOST_DESCRIBE_STRUCT(Verdict, (), (is_made, error, message))

// A jail that shares our uid could open it anew, for writing if its mode allowed that.
sys::Fd open_write_protected(const fs::path& path) {
  sys::Fd file = sys::open_file(path, O_RDONLY);
  struct stat status{};
  sys::check(::fstat(file.get(), &status), "examine {}", path.native());
  if ((status.st_mode & 0222) != 0)
    sys::check(::fchmod(file.get(), status.st_mode & 0555), "protect {}", path.native());
  return file;
}

sys::Process launch_converter(const Conversion& conversion, const sys::Fd& output) {
  Order order{.is_layer = conversion.is_layer,
              .max_bytes = std::min(conversion.max_bytes, BlockStore::kMaxBytes)};
  std::vector<sys::Fd> files;
  files.push_back(jail::copy_own_program("paddock-convert"));
  files.push_back(sys::open_file(conversion.disk, O_RDWR | O_CREAT | O_TRUNC));
  sys::check(::fchmod(files.back().get(), 0444), "protect {}", conversion.disk.native());
  for (const fs::path& layer : conversion.layers) {
    files.push_back(open_write_protected(layer));
    order.layer_names.push_back(sys::quote(layer.filename().native(), 80));
  }
  const jail::Spec spec{.argv = {fmt::format("/proc/self/fd/{}", kOwnProgramFd),
                                 std::string(kConverterCommand), sys::encode(order)},
                        .mounts = jail::system_libraries(),
                        .syscalls = jail::allow("fallocate fsync ftruncate sync_file_range"),
                        .max_file_size = order.max_bytes + kRoomForHoles,
                        .max_open_files = files.size() + 16,
                        .pid_file = "/dev/null",
                        .dies_with_caller = true,
                        .low_priority = true};
  std::vector<int> fds(files.size());
  std::ranges::transform(files, fds.begin(), &sys::Fd::get);
  return jail::launch(spec, output.get(), fds);
}

// The converter has read hostile bytes, so this is as little trusted.
bool accept_verdict(const sys::Fd& output, const sys::ExitStatus& status) {
  std::string text(kMaxVerdictSize, '\0');
  text.resize(sys::try_read(output.get(), text).value_or(0));
  if (!status.success())
    throw Error(ErrorKind::internal, "the converter of images {}: {}", status.describe(), sys::quote(text));
  const auto verdict = sys::decode<Verdict>(text);
  if (!verdict.error) return verdict.is_made;
  const bool is_plain = std::ranges::all_of(verdict.message, [](char c) { return c >= ' ' && c <= '~'; });
  const std::string message = is_plain ? verdict.message : sys::quote(verdict.message, kKiB);
  if (verdict.error == ErrorKind::no_capacity)
    throw Error(ErrorKind::no_capacity, "{}", message).with("reason", "host_disk_full");
  const bool is_images_fault = verdict.error == ErrorKind::invalid || verdict.error == ErrorKind::too_large;
  throw Error(is_images_fault ? *verdict.error : ErrorKind::internal, "{}", message);
}

class ConverterRun {
 public:
  ConverterRun(sys::Workers& workers, Conversion conversion)
      : workers_(workers), conversion_(std::move(conversion)) {}

  bool is_made() const { return is_made_; }

  Task<> run() {
    const sys::Pipe output = sys::make_pipe();
    sys::set_nonblocking(output.reader.get());
    sys::set_nonblocking(output.writer.get());
    co_await workers_.run([&] { process_.emplace(launch_converter(conversion_, output.writer)); });
    std::optional<sys::ExitStatus> status;
    try {
      status = co_await process_->wait(after(kConversionPatience));
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::timed_out) throw;
      throw Error(ErrorKind::timed_out, "the image was not unpacked in {} minutes",
                  kConversionPatience / 1min);
    }
    is_made_ = accept_verdict(output.reader, status.value());
  }

  Task<> clean_up() {
    if (is_made_) co_return;
    co_await workers_.run([&] {
      if (process_) {
        process_->signal(SIGKILL);
        process_->has_ended(kKillPatience);
      }
      std::error_code absent;
      fs::remove(conversion_.disk, absent);
    });
  }

 private:
  sys::Workers& workers_;
  Conversion conversion_;
  std::optional<sys::Process> process_;
  bool is_made_ = false;
};

Verdict carry_out(const Order& order) {
#ifndef __SANITIZE_ADDRESS__
  const rlimit memory{kConverterMemory, kConverterMemory};
  ::setrlimit(RLIMIT_DATA, &memory);
#endif
  std::vector<LayerInput> layers;
  layers.reserve(order.layer_names.size());
  for (int fd = kFirstLayerFd; const std::string& name : order.layer_names)
    layers.push_back({name, sys::Fd(fd++)});
  try {
    return {.is_made = write_layers(layers, sys::Fd(kDiskFd), order.is_layer, order.max_bytes)};
  } catch (const Error& error) {
    if (error.cause() == ENOSPC || error.cause() == EDQUOT)
      return {.error = ErrorKind::no_capacity, .message = "the host's disk is full"};
    return {.error = error.kind(), .message = sys::as_utf8(error.what())};
  } catch (const std::bad_alloc&) {
    return {
        .error = ErrorKind::too_large,
        .message = fmt::format("the image takes over {} GiB of memory to unpack", kConverterMemory / kGiB)};
  }
}

}  // namespace

Task<bool> convert(Loop& /*loop*/, sys::Workers& workers, Conversion conversion) {
  if (conversion.layers.size() > kMaxLayersConverted)
    throw Error(ErrorKind::too_large, "the image has more than {} layers", kMaxLayersConverted);
  ConverterRun converter(workers, std::move(conversion));
  co_await sys::finally(converter.run(), converter.clean_up());
  co_return converter.is_made();
}

int converter_main(std::string_view order) {
  try {
    sys::write_all(STDOUT_FILENO, sys::encode(carry_out(sys::decode<Order>(order))), "the server");
    return 0;
  } catch (const std::exception& error) {
    sys::try_write(STDERR_FILENO, error.what());
    return 1;
  }
}

}  // namespace paddock::image
