#include "image/built_in.h"

#include <poll.h>

#include <atomic>
#include <csignal>

#include "image/debian_root.h"
#include "sys/process.h"
#include "sys/text.h"

namespace paddock::image {
namespace {

constexpr Duration kBuildPatience = 90min;
constexpr std::size_t kLogTail = 2 * kKiB;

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
    if (line.starts_with("Collecting ")) progress_("fetching Python packages");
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

// Where mmdebstrap assembles the root. It works under other uids, so this cannot be in the private cache.
fs::path make_work_folder() {
  const char* parent = std::getenv("TMPDIR");
  std::string path = fs::path(parent != nullptr ? parent : "/var/tmp") / "paddock-template-XXXXXX";
  sys::check(::mkdtemp(path.data()) != nullptr ? 0 : -1, "make the folder {}", path);
  return path;
}

class BuiltInBuild {
 public:
  BuiltInBuild(Loop& loop, const BuiltInRecipe& recipe, std::optional<Image> beneath,
               const Progress& progress)
      : loop_(loop), recipe_(recipe), beneath_(std::move(beneath)), log_(progress), tasks_(loop) {}

  Task<> run(fs::path draft) {
    sys::Pipe tar = sys::make_pipe();
    sys::Pipe log = sys::make_pipe();
    const sys::TemporaryFolder work(make_work_folder());
    fs::permissions(work.path(), fs::perms(0755));
    std::vector<std::string> command = recipe_.command;
    command.insert(command.begin(), {"env", "TMPDIR=" + work.path().native()});
    sys::Process maker = sys::spawn(command, {-1, tar.writer.get(), log.writer.get()});
    tar.writer = {};
    log.writer = {};
    tasks_.spawn(write_disk(std::move(tar.reader), std::move(draft)));

    std::exception_ptr interruption;
    try {
      co_await log_.follow(sys::Stream(loop_, std::move(log.reader)));
    } catch (...) {
      interruption = std::current_exception();
      abandoned_ = true;
      ::kill(-maker.pid(), SIGTERM);  // Its whole group. Given time, it removes its temporary root.
    }
    co_await tasks_.join();
    const auto status = co_await converter_.run([&] { return maker.wait_blocking(60s).value(); });
    if (interruption) std::rethrow_exception(interruption);
    if (status.success() && !conversion_error_) co_return;
    // Whichever side fails first takes the other with it, so both get their say.
    throw Error(ErrorKind::failed_precondition, "cannot make the {} template: {}{} {}:\n{}", recipe_.name,
                conversion_error_ ? *conversion_error_ + "; " : "", recipe_.command.front(),
                status.describe(), log_.tail());
  }

 private:
  Task<> write_disk(sys::Fd tar, fs::path draft) {
    std::string buffer(kMiB, '\0');
    const TarReader::Source source = [&] {
      pollfd readable{.fd = tar.get(), .events = POLLIN, .revents = 0};
      while (!abandoned_ && ::poll(&readable, 1, 100) != 1) {
      }
      return std::string_view(buffer.data(), abandoned_ ? 0 : sys::try_read(tar.get(), buffer).value_or(0));
    };
    try {
      co_await converter_.run([&] { write_built_in(recipe_, beneath_, source, draft); });
    } catch (const std::exception& error) {
      conversion_error_ = error.what();
    }
    tar = {};  // Or the maker would wait for a reader that has failed.
  }

  Loop& loop_;
  const BuiltInRecipe& recipe_;
  std::optional<Image> beneath_;
  BuildLog log_;
  std::atomic<bool> abandoned_ = false;
  std::optional<std::string> conversion_error_;
  sys::Workers converter_{1};  // It is busy for minutes, so it is none of the shared ones.
  sys::TaskGroup tasks_;
};

// NOLINTNEXTLINE(misc-no-recursion): recipes are two deep at most.
Task<Image> follow_recipe(Loop& loop, sys::Workers& workers, const fs::path& cache_folder,
                          const BuiltInRecipe& recipe, const Progress& progress) {
  std::optional<Image> beneath;
  if (recipe.beneath) {  // Before this one's lock is taken, which the two may share.
    const std::optional<Image> made = co_await workers.run([&] {
      const fs::path entry = cache_folder / kImagesFolder / recipe.folder_name();
      return Cache::touch(entry) ? open_image(entry) : std::nullopt;
    });
    if (made) co_return *made;
    beneath = co_await follow_recipe(loop, workers, cache_folder, *recipe.beneath, progress);
  }
  Cache cache(workers, cache_folder / kImagesFolder);
  std::optional<BuiltInBuild> build;
  const Cache::Maker make = [&](fs::path draft) {
    return build.emplace(loop, recipe, beneath, progress).run(std::move(draft));
  };
  const fs::path folder = co_await cache.get(recipe.folder_name(), make, progress);
  const std::optional<Image> image = co_await workers.run([&] { return open_image(folder); });
  if (!image)
    throw Error(ErrorKind::internal, "{} is damaged (remove it, and it is made again)", folder.native());
  co_return *image;
}

}  // namespace

std::optional<Image> find_built_in(const fs::path& cache_folder, std::string_view name) {
  return open_image(cache_folder / kImagesFolder / recipe_of(name).folder_name());
}

Task<Image> get_built_in(Loop& loop, sys::Workers& workers, fs::path cache_folder, std::string name,
                         Progress report) {
  const Progress progress = [&](std::string_view step) {
    report(fmt::format("making the {} template: {}", name, step));
  };
  const BuiltInRecipe recipe = recipe_of(name);
  co_return co_await follow_recipe(loop, workers, cache_folder, recipe, progress);
}

}  // namespace paddock::image
