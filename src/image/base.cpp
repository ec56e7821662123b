#include "image/base.h"

#include <archive_entry.h>
#include <poll.h>

#include <atomic>
#include <csignal>

#include <fmt/format.h>

#include "image/base_setup.sh.h"
#include "image/ext4.h"
#include "image/kernel.h"
#include "sys/crypto.h"
#include "sys/process.h"
#include "sys/text.h"

namespace paddock::image {
namespace {

constexpr Duration kBuildPatience = 90min;
constexpr std::uint64_t kDiskCapacity = 4 * kGiB;
constexpr std::size_t kLogTail = 2 * kKiB;

std::vector<std::string> mmdebstrap_command() {
  return {
      "mmdebstrap", "--verbose",
      // Mounts stay in a namespace, so an interrupted run leaves none on the host.
      "--mode=unshare", "--variant=apt", "--architectures=amd64", "--format=tar",
      // tiny-initramfs is the lightest way to satisfy the kernel's package. We bring our own initramfs.
      "--include=bash,python3,python3-pip,python3-venv,python3-dev,python-is-python3,nodejs,npm,g++,make,git,"
      "curl,openssh-client,ca-certificates,sudo,passwd,procps,iproute2,kmod,less,xz-utils,unzip,netbase,"
      "vim,tmux,mount,tiny-initramfs,linux-image-cloud-amd64",
      "--aptopt=Acquire::Retries \"3\"",
      fmt::format("--customize-hook=chroot \"$1\" sh <<'END'\n{}END", embedded::base_setup_sh), "trixie",
      "-"};
}

Manifest base_manifest() {
  return {.digest = "",
          .default_user = "user",
          .warm_up = {
              {"python3", "-c", "print(1)"}, {"bash", "-l", "-c", "echo"}, {"sh", "-c", "echo"}, {"echo"}}};
}

std::string base_entry_name() {
  return "base-" + sys::sha256_hex(fmt::format("{} {} {}", sys::encode(mmdebstrap_command()),
                                               sys::encode(base_manifest()), kBootModules))
                       .substr(0, 16);
}

// Turns mmdebstrap's log into a few steps, and keeps its end for an error message.
class BuildLog {
 public:
  explicit BuildLog(const Progress& progress) : progress_(progress) {}

  Task<> follow(sys::Stream log) {
    const Deadline deadline = after(kBuildPatience);
    for (std::string buffer;;) {
      const std::size_t count = co_await log.read(buffer, deadline);
      if (count == 0) co_return;
      const auto lines = sys::split(buffer, '\n');
      for (const std::string_view line : std::span(lines).first(lines.size() - 1)) on_line(line);
      buffer = std::string(lines.back().substr(0, kLogTail));
    }
  }

  std::string_view tail() const { return sys::trim(tail_); }

 private:
  void on_line(std::string_view line) {
    tail_.append(line).push_back('\n');
    if (tail_.size() > kLogTail) tail_.erase(0, tail_.find('\n', tail_.size() - kLogTail) + 1);
    if (line.starts_with("I: running apt-get update")) progress_("reading Debian's package lists");
    if (line.starts_with("I: creating tarball")) progress_("writing the disk");
    if (line.starts_with("Get:") && line.find(" amd64 ") != std::string_view::npos) count(downloaded_);
    if (line.starts_with("Unpacking ")) count(unpacked_);
    if (line.starts_with("Setting up ")) count(set_up_);
  }

  void count(int& counter) {
    ++counter;
    progress_(fmt::format("installing packages ({} fetched, {} unpacked, {} set up)", downloaded_, unpacked_,
                          set_up_));
  }

  const Progress& progress_;
  std::string tail_;
  int downloaded_ = 0;
  int unpacked_ = 0;
  int set_up_ = 0;
};

void extract_kernel(Ext4Image& disk, const std::string& version, const Image& image) {
  sys::write_file(image.kernel(), unpack_kernel(disk.read_file("boot/vmlinuz-" + version)));
  const std::string folder = "usr/lib/modules/" + version + "/";
  fs::create_directory(image.modules());
  int position = 0;
  for (const std::string& module : boot_modules(disk.read_file(folder + "modules.dep"))) {
    sys::write_file(image.modules() / fmt::format("{:02}-{}", ++position, fs::path(module).stem().native()),
                    decompress(disk.read_file(folder + module)));
  }
}

void write_image(sys::Fd tar_stream, const std::atomic<bool>& abandoned, Image& image) {
  sys::Sha256 digest;
  std::string buffer(kMiB, '\0');
  TarReader tar([&] {
    pollfd readable{.fd = tar_stream.get(), .events = POLLIN, .revents = 0};
    while (!abandoned && ::poll(&readable, 1, 100) != 1) {
    }
    const std::string_view bytes(buffer.data(),
                                 abandoned ? 0 : sys::try_read(tar_stream.get(), buffer).value_or(0));
    digest.add(bytes);
    return bytes;
  });

  Ext4Image disk(image.disk(), kDiskCapacity);
  constexpr std::string_view kKernelPrefix = "boot/vmlinuz-";
  std::string kernel_version;
  while (archive_entry* entry = tar.next()) {
    const std::string path = normal_path(archive_entry_pathname(entry));
    if (path.starts_with(kKernelPrefix)) kernel_version = path.substr(kKernelPrefix.size());
    disk.add(path, entry, tar);
  }
  if (kernel_version.empty()) throw Error(ErrorKind::internal, "no kernel arrived");
  digest.add(sys::read_all(tar_stream.get()));  // The padding after the last entry.
  extract_kernel(disk, kernel_version, image);
  disk.finish();

  image.manifest.digest = "sha256:" + digest.finish_hex();
  sys::write_file(image.manifest_file(), sys::encode(image.manifest));
  // Jails run under other uids. The cache's own folder keeps other users out.
  for (const fs::path& file : {image.disk(), image.kernel()}) fs::permissions(file, fs::perms(0444));
}

// Where mmdebstrap assembles the root. It works under other uids, so this cannot be in the private cache.
fs::path make_work_folder() {
  const char* parent = std::getenv("TMPDIR");
  std::string path = fs::path(parent != nullptr ? parent : "/var/tmp") / "paddock-template-XXXXXX";
  sys::check(::mkdtemp(path.data()) != nullptr ? 0 : -1, "make the folder {}", path);
  return path;
}

class BaseBuild {
 public:
  BaseBuild(Loop& loop, const Progress& progress) : loop_(loop), log_(progress), tasks_(loop) {}

  Task<> run(fs::path draft) {
    image_ = {.folder = std::move(draft), .manifest = base_manifest()};
    sys::Pipe tar = sys::make_pipe();
    sys::Pipe log = sys::make_pipe();
    const sys::TemporaryFolder work(make_work_folder());
    fs::permissions(work.path(), fs::perms(0755));
    std::vector<std::string> command = mmdebstrap_command();
    command.insert(command.begin(), {"env", "TMPDIR=" + work.path().native()});
    sys::Process mmdebstrap = sys::spawn(command, {-1, tar.writer.get(), log.writer.get()});
    tar.writer = {};
    log.writer = {};
    tasks_.spawn(convert(std::move(tar.reader)));

    std::exception_ptr interruption;
    try {
      co_await log_.follow(sys::Stream(loop_, std::move(log.reader)));
    } catch (...) {
      interruption = std::current_exception();
      abandoned_ = true;
      ::kill(-mmdebstrap.pid(), SIGTERM);  // Its whole group. Given time, it removes its temporary root.
    }
    co_await tasks_.join();
    const auto status = co_await converter_.run([&] { return mmdebstrap.wait_blocking(60s).value(); });
    if (interruption) std::rethrow_exception(interruption);
    if (status.success() && !conversion_error_) co_return;
    // Whichever side fails first takes the other with it, so both get their say.
    throw Error(ErrorKind::failed_precondition, "cannot make the base template: {}mmdebstrap {}:\n{}",
                conversion_error_ ? *conversion_error_ + "; " : "", status.describe(), log_.tail());
  }

 private:
  Task<> convert(sys::Fd tar) {
    try {
      co_await converter_.run([&] { write_image(std::move(tar), abandoned_, image_); });
    } catch (const std::exception& error) {
      conversion_error_ = error.what();
    }
  }

  Loop& loop_;
  Image image_;
  BuildLog log_;
  std::atomic<bool> abandoned_ = false;
  std::optional<std::string> conversion_error_;
  sys::Workers converter_{1};  // It is busy for minutes, so it is none of the shared ones.
  sys::TaskGroup tasks_;
};

}  // namespace

std::optional<Image> find_base_image(const fs::path& cache_folder) {
  return open_image(cache_folder / kImagesFolder / base_entry_name());
}

Task<Image> get_base_image(Loop& loop, sys::Workers& workers, fs::path cache_folder, Progress report) {
  const Progress progress = [&](std::string_view step) {
    report(fmt::format("making the base template: {}", step));
  };
  Cache cache(workers, cache_folder / kImagesFolder);
  std::optional<BaseBuild> build;
  const Cache::Maker make = [&](fs::path draft) {
    return build.emplace(loop, progress).run(std::move(draft));
  };
  const fs::path folder = co_await cache.get(base_entry_name(), make, progress);
  const std::optional<Image> image = co_await workers.run([&] { return find_base_image(cache_folder); });
  if (!image)
    throw Error(ErrorKind::internal, "{} is damaged (remove it, and it is made again)", folder.native());
  co_return *image;
}

}  // namespace paddock::image
