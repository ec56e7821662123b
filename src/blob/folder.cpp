#include "blob/folder.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <list>
#include <mutex>

#include "sys/error.h"
#include "sys/extents.h"
#include "sys/ids.h"

namespace paddock::blob {
namespace {

constexpr const char* kDraftsFolder = "drafts";
// So many are on their way to the disk before the first is waited for. They then share a journal commit.
constexpr std::size_t kDraftsInFlight = 128;

// A blob's file before it is on disk. It goes with this object, unless published.
class Draft {
 public:
  Draft(fs::path path, fs::path destination)
      : path_(std::move(path)),
        destination_(std::move(destination)),
        file_(sys::open_file(path_, O_WRONLY | O_CREAT | O_EXCL)) {}
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft() {
    if (!published_) ::unlink(path_.c_str());
  }

  void write(std::string_view bytes) {
    sys::writer_to(file_)(0, bytes);
    ::sync_file_range(file_.get(), 0, 0, SYNC_FILE_RANGE_WRITE);  // Only a head start for `sync`.
  }
  void wait_for_data() {
    sys::check(::sync_file_range(file_.get(), 0, 0, SYNC_FILE_RANGE_WAIT_BEFORE), "write {}", path_.native());
  }
  void sync() { sys::check(::fdatasync(file_.get()), "sync {}", path_.native()); }
  void publish() {
    sys::check(::rename(path_.c_str(), destination_.c_str()), "make {}", destination_.native());
    published_ = true;
  }

 private:
  fs::path path_;
  fs::path destination_;
  sys::Fd file_;
  bool published_ = false;
};

// Step by step for all, since a step for one mostly does the others' work too.
void publish_all(std::list<Draft> drafts) {
  for (Draft& draft : drafts) draft.wait_for_data();
  for (Draft& draft : drafts) draft.sync();
  for (Draft& draft : drafts) draft.publish();
}

class FolderBatch final : public Store::Batch {
 public:
  FolderBatch(fs::path root, const std::string& space) : root_(std::move(root)), folder_(root_ / space) {
    sys::make_private_directory(folder_);
  }

  void put(const std::string& key, std::string_view bytes) override {
    std::list<Draft> mine;
    mine.emplace_back(root_ / kDraftsFolder / sys::random_hex(16), root_ / key).write(bytes);
    {
      const std::scoped_lock lock(mutex_);
      drafts_.splice(drafts_.end(), mine);
      if (drafts_.size() >= kDraftsInFlight) mine.swap(drafts_);
    }
    publish_all(std::move(mine));
  }

  void commit() override {
    publish_all(std::exchange(drafts_, {}));
    for (const fs::path& folder : {folder_, root_, root_.parent_path()}) sys::sync_path(folder);
  }

 private:
  fs::path root_;
  fs::path folder_;
  std::mutex mutex_;
  std::list<Draft> drafts_;
};

class FolderStore final : public Store {
 public:
  explicit FolderStore(fs::path root) : root_(std::move(root)) { fs::remove_all(root_ / kDraftsFolder); }

  std::unique_ptr<Batch> begin(const std::string& space) override {
    sys::make_private_directory(root_);
    sys::make_private_directory(root_ / kDraftsFolder);
    return std::make_unique<FolderBatch>(root_, space);
  }

  std::optional<std::string> get(const std::string& key, std::size_t limit) override {
    const fs::path path = root_ / key;
    sys::Fd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
    if (!file && errno == ENOENT) return std::nullopt;
    sys::check(file.get(), "open {}", path.native());
    std::string bytes(std::min<std::uint64_t>(sys::size_of(file), limit), '\0');
    sys::reader_of(std::move(file))(0, bytes);
    return bytes;
  }

  std::optional<std::uint64_t> size_of(const std::string& key) override {
    std::error_code absent;
    const std::uint64_t size = fs::file_size(root_ / key, absent);
    return absent ? std::nullopt : std::optional(size);
  }

  void list(const Visitor& visit) override {
    if (!fs::exists(root_)) return;
    for (const auto& space : fs::directory_iterator(root_)) {
      const std::string prefix = space.path().filename();
      if (!space.is_directory() || !sys::from_hex(prefix)) continue;
      for (const auto& file : fs::directory_iterator(space)) {
        std::error_code gone;
        const std::uint64_t size = file.file_size(gone);
        if (!gone) visit(prefix + "/" + file.path().filename().native(), size);
      }
    }
  }

  void remove(const std::string& key) override { fs::remove(root_ / key); }

 private:
  fs::path root_;
};

}  // namespace

std::unique_ptr<Store> open_folder(const fs::path& folder) { return std::make_unique<FolderStore>(folder); }

}  // namespace paddock::blob
