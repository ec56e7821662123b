#pragma once

#include <functional>
#include <memory>

#include "model/file.h"
#include "model/process.h"
#include "model/stats.h"
#include "sys/duplex.h"

namespace paddock::model {

// One reader's view of a process. While it exists and is not read, the process waits to write.
class ProcessStream {
 public:
  virtual ~ProcessStream() = default;
  // Empty if nothing happened by the deadline. `ProcessExit` comes last.
  virtual Task<std::optional<ProcessEvent>> next(Deadline deadline) = 0;
};

// Gives the next bytes, and nothing at their end.
using ByteSource = std::function<Task<std::string>()>;

struct FileReading {
  FileInfo info;
  std::optional<std::uint64_t> length;
  std::unique_ptr<sys::Duplex> content;  // It throws if the guest fails midway.
};

class FileWatch {
 public:
  virtual ~FileWatch() = default;

  // Empty if nothing happened by the deadline.
  virtual Task<std::vector<FileEvent>> next(Deadline deadline) = 0;
};

// The inside of one sandbox. Everything that comes back is the guest's word.
class Guest {
 public:
  virtual ~Guest() = default;
  virtual Task<std::unique_ptr<ProcessStream>> attach(AttachRequest request) = 0;
  virtual Task<ProcessPage> list(ProcessQuery query) = 0;
  virtual Task<ProcessInfo> get(std::string process_id) = 0;
  virtual Task<> signal(SignalRequest request) = 0;
  // Returns when the process's pipe has taken all of `data`.
  virtual Task<> write_input(InputRequest request, std::string data, Deadline deadline) = 0;
  virtual Task<> resize(ResizeRequest request) = 0;

  // `input` is for the verbs that take bytes. If it throws, the file is as it was.
  virtual Task<FileResult> work_on_files(FileRequest request, ByteSource input) = 0;
  // For the verbs that give bytes.
  virtual Task<FileReading> read_files(FileRequest request) = 0;
  // Returns once it is watching.
  virtual Task<std::unique_ptr<FileWatch>> watch(WatchRequest request) = 0;
  virtual Task<KeptEvents> use_kept_watch(KeptWatchRequest request) = 0;
  virtual Task<ChangeReport> track_changes(ChangeRequest request) = 0;

  // To a TCP port, also one that listens on loopback alone unless that is skipped.
  virtual Task<std::unique_ptr<sys::Duplex>> connect(std::uint16_t port, bool skips_loopback) = 0;
  virtual Task<GuestStats> stats() = 0;
  // Kills every program, and leaves the writable disk fit to be mounted read-only.
  virtual Task<> quiesce() = 0;
};

// Runs one of our own commands. Throws if it cannot start, or has not ended by the deadline.
Task<ProcessExit> run_to_end(Guest& guest, Command command, Deadline deadline,
                             std::function<void(std::string_view)> on_output);

}  // namespace paddock::model
