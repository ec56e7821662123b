#pragma once

#include <memory>

#include "model/process.h"
#include "sys/duplex.h"

namespace paddock::model {

// One reader's view of a process. While it exists and is not read, the process waits to write.
class ProcessStream {
 public:
  virtual ~ProcessStream() = default;
  // Empty if nothing happened by the deadline. `ProcessExit` comes last.
  virtual Task<std::optional<ProcessEvent>> next(Deadline deadline) = 0;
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
  virtual Task<> write_input(InputRequest request, std::string data) = 0;
};

}  // namespace paddock::model
