#pragma once

#include "control/build/work.h"

namespace paddock::control {

// The VM in which a build's commands run. No record names it, so the node clears it after a crash.
class BuildMachine {
 public:
  explicit BuildMachine(BuildWork& work) : work_(work) {}

  // Does nothing if it runs.
  Task<> start(const model::Stage& stage);
  // Comes last, however it went.
  Task<> stop();

  // Its output goes to the log. Throws unless it succeeds.
  Task<> run(model::Command command);
  // The same, but returns the output.
  Task<std::string> ask(model::Command command);
  // Of the build's files, into a new folder.
  Task<> unpack(std::string upload, std::string folder);
  Task<std::shared_ptr<model::Guest>> guest();
  // Ends all programs, and makes the disk as it is now that of `stage`.
  Task<> save_into(model::Stage& stage);

 private:
  Task<> launch(model::TemplateSource source);
  Task<> run_with(model::Command command, std::function<void(std::string_view)> on_output);

  BuildWork& work_;
  std::optional<model::Sandbox> sandbox_;
  SecretLoans::Receipts receipts_;
  Quotas::Claim memory_;
};

// Gives the bytes of a guest's file.
Task<model::ByteSource> read_guest_file(model::Guest& guest, std::string path);
// Throws if there are more than `most`.
Task<std::string> read_whole(model::ByteSource bytes, std::size_t most, std::string what);

}  // namespace paddock::control
