// Preloaded into a test's `paddock serve`, to list the steps of its work and to bring a fault at one of them.
//
// It does nothing until the file that PADDOCK_TEST_FAULT_PLAN names exists. That has four lines: the file to
// list steps in, the fault, a kind of step, and which step of that kind, from 1. A new plan counts anew.
//
//   kill   The server is killed before the step.
//   stop   The server is stopped before the step, so that the test can kill a VMM and let it go on.
//   full   The step fails with ENOSPC. So does the next of its kind, or one retry would hide the fault.
//
// The fault comes only if this can remove the folder LIST.fuse, so the test can call it off without a race.
//
// A step's kind is its call and the part of PADDOCK_HOME that it works on, such as `rename blobs`. The list
// has a line as each step begins and as it ends, with tabs between the event, the kind and what it works on.
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/sendfile.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <mutex>
#include <string>
#include <string_view>

namespace {

struct Plan {
  std::string list;
  std::string fault;
  std::string kind;
  int position = 0;

  bool operator==(const Plan&) const = default;
};

struct Step {
  std::string kind;
  std::string subject;
};

template <auto& Function>
auto* original(const char* name) {
  static auto* const found = reinterpret_cast<decltype(&Function)>(::dlsym(RTLD_NEXT, name));
  return found;
}

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

class Injector {
 public:
  // Never destroyed, since the server's threads may take steps while it exits.
  static Injector& get() {
    static auto* const injector = new Injector;
    return *injector;
  }

  Plan read_plan() const {
    Plan plan;
    std::ifstream file(plan_file_);
    for (std::string* line : {&plan.list, &plan.fault, &plan.kind}) std::getline(file, *line);
    file >> plan.position;
    return plan;
  }

  Step on_file(const std::string& call, const std::string& path) const {
    if (path.starts_with("/memfd:")) return {call + " memory", path};
    const std::string inside = path.starts_with(home_) ? path.substr(home_.size()) : "";
    if (inside.starts_with("paddock.db")) return {call + " database", path};
    return {call + " " + (inside.empty() ? "elsewhere" : inside.substr(0, inside.find('/'))), path};
  }

  // Returns whether the step may be taken.
  bool begin(const Plan& plan, const Step& step) {
    const std::scoped_lock lock(mutex_);
    if (plan != counted_for_) {
      counted_for_ = plan;
      count_ = failures_left_ = 0;
    }
    const bool is_counted = step.kind == plan.kind;
    if (is_counted && ++count_ == plan.position && ::rmdir((plan.list + ".fuse").c_str()) == 0) {
      note(plan, "fault", step);
      if (plan.fault == "full") {
        failures_left_ = 2;
      } else if (std::raise(plan.fault == "kill" ? SIGKILL : SIGSTOP) != 0) {
        std::abort();
      }
    }
    if (is_counted && failures_left_ > 0) {
      --failures_left_;
      return false;
    }
    note(plan, "begin", step);
    return true;
  }

  // One write, so that the threads' lines stay whole and in order.
  static void note(const Plan& plan, const std::string& event, const Step& step) {
    const std::string line = event + "\t" + step.kind + "\t" + step.subject + "\n";
    const int file = ::open(plan.list.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (original<write>("write")(file, line.data(), line.size()) < 0) std::abort();
    ::close(file);
  }

 private:
  std::string plan_file_ = variable("PADDOCK_TEST_FAULT_PLAN");
  std::string home_ = variable("PADDOCK_HOME") + "/";
  std::mutex mutex_;
  Plan counted_for_;
  int count_ = 0;
  int failures_left_ = 0;
};

// The programs that the server starts are left alone.
[[gnu::constructor]] void keep_to_this_process() {
  Injector::get();
  ::unsetenv("LD_PRELOAD");
}

std::string path_of(int fd) {
  std::error_code closed;
  return std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(fd), closed);
}

std::string path_of(int folder, const char* name) {
  return folder == AT_FDCWD || *name == '/' ? name : path_of(folder) + "/" + name;
}

template <auto& Function>
auto take(const char* name, const Step& step, auto... arguments) -> decltype(Function(arguments...)) {
  const Plan plan = Injector::get().read_plan();
  if (plan.list.empty()) return original<Function>(name)(arguments...);
  if (!Injector::get().begin(plan, step)) {
    errno = ENOSPC;
    return -1;
  }
  const auto result = original<Function>(name)(arguments...);
  const int error = errno;
  Injector::note(plan, result < 0 ? "error" : "end", step);
  errno = error;
  return result;
}

Step on_file(const std::string& call, const std::string& path) { return Injector::get().on_file(call, path); }

// Of all that is written to streams, commands to a VMM and reports of success are steps.
Step on_stream(std::string_view data) {
  constexpr std::string_view kQemu = R"({"execute":")";
  if (data.starts_with(kQemu)) {
    data.remove_prefix(kQemu.size());
    return {"command vmm", std::string(data.substr(0, data.find('"')))};
  }
  if (data.starts_with("PUT /") || data.starts_with("PATCH /"))  // Firecracker's.
    return {"command vmm", std::string(data.substr(0, data.find('\r')))};
  return {data.find(R"("state":"succeeded")") == std::string_view::npos ? "" : "report client", ""};
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library's names are reserved.
extern "C" {

int fsync(int fd) { return take<fsync>("fsync", on_file("sync", path_of(fd)), fd); }

int fdatasync(int fd) { return take<fdatasync>("fdatasync", on_file("sync", path_of(fd)), fd); }

int rename(const char* from, const char* to) noexcept {
  return take<rename>("rename", on_file("rename", std::string(from) + "\t" + to), from, to);
}

int linkat(int from_folder, const char* from, int to_folder, const char* to, int flags) noexcept {
  const Step step = on_file("link", path_of(to_folder, to));
  return take<linkat>("linkat", step, from_folder, from, to_folder, to, flags);
}

int unlink(const char* path) noexcept { return take<unlink>("unlink", on_file("unlink", path), path); }

int unlinkat(int folder, const char* name, int flags) noexcept {
  return take<unlinkat>("unlinkat", on_file("unlink", path_of(folder, name)), folder, name, flags);
}

int remove(const char* path) noexcept { return take<remove>("remove", on_file("unlink", path), path); }

ssize_t pwrite(int fd, const void* data, size_t size, off_t offset) {
  return take<pwrite>("pwrite", on_file("write", path_of(fd)), fd, data, size, offset);
}

ssize_t pwrite64(int fd, const void* data, size_t size, off64_t offset) {
  return take<pwrite64>("pwrite64", on_file("write", path_of(fd)), fd, data, size, offset);
}

ssize_t sendfile(int to, int from, off_t* offset, size_t size) noexcept {
  return take<sendfile>("sendfile", on_file("copy", path_of(to)), to, from, offset, size);
}

ssize_t process_vm_readv(pid_t pid, const iovec* ours, unsigned long our_count, const iovec* theirs,
                         unsigned long their_count, unsigned long flags) noexcept {
  return take<process_vm_readv>("process_vm_readv", {"read vmm", ""}, pid, ours, our_count, theirs,
                                their_count, flags);
}

ssize_t process_vm_writev(pid_t pid, const iovec* ours, unsigned long our_count, const iovec* theirs,
                          unsigned long their_count, unsigned long flags) noexcept {
  return take<process_vm_writev>("process_vm_writev", {"write vmm", ""}, pid, ours, our_count, theirs,
                                 their_count, flags);
}

ssize_t write(int fd, const void* data, size_t size) {
  const Step step = on_stream({static_cast<const char*>(data), size});
  if (step.kind.empty()) return original<write>("write")(fd, data, size);
  return take<write>("write", step, fd, data, size);
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
