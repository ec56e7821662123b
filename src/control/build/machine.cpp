#include "control/build/machine.h"

#include "sys/files.h"

namespace paddock::control {
namespace {

constexpr Duration kBuildRoomPatience = 1h;
constexpr Duration kGuestFilePatience = 10min;
constexpr std::size_t kMaxAnswer = 4 * kMiB;

Task<std::string> next_of_file(std::shared_ptr<sys::Duplex> content) {
  std::string bytes;
  co_await content->read(bytes, after(kGuestFilePatience));
  co_return bytes;
}

}  // namespace

Task<model::ByteSource> read_guest_file(model::Guest& guest, std::string path) {
  model::FileRequest request{.verb = model::FileVerb::read, .path = std::move(path), .user = "root"};
  model::FileReading reading = co_await guest.read_files(std::move(request));
  const std::shared_ptr<sys::Duplex> content = std::move(reading.content);
  const model::ByteSource source = [content] { return next_of_file(content); };
  co_return source;
}

Task<std::string> read_whole(model::ByteSource bytes, std::size_t most, std::string what) {
  for (std::string all;;) {
    const std::string piece = co_await bytes();
    if (piece.empty()) co_return all;
    if (all.append(piece).size() > most)
      throw Error(ErrorKind::invalid, "{} is over {} KiB", what, most / kKiB);
  }
}

Task<> BuildMachine::start(const model::Stage& stage) {
  if (sandbox_) co_return;
  Commons& commons = work_.commons;
  model::Sandbox sandbox{.id = work_.record.id,
                         .tenant = work_.record.tenant,
                         .request = {.network = work_.network, .with_memory = false},
                         .size = work_.size,
                         .saved = stage.steps};
  if (stage.steps) sandbox.size.disk_mib = stage.steps->origin.size.disk_mib;
  if (sandbox.size.disk_mib < work_.request.resources.disk_mib) {
    work_.log.say(model::LogLevel::info,
                  fmt::format("steps go on with the base's disk, which has {} MiB", sandbox.size.disk_mib));
  }
  const Consumption share{.memory_mib = sandbox.size.memory_mib};
  memory_ = co_await commons.tenants.quotas().claim(sandbox.tenant, share);
  const model::NetworkPolicy none;
  receipts_ = co_await commons.loans.lend(sandbox.tenant, work_.network, none);

  work_.report("starting a VM");
  sandbox_ = std::move(sandbox);
  model::TemplateSource source{.image = stage.image};
  co_await launch(std::move(source));
  ++work_.record.vms_started;
  const model::StartReport started = co_await commons.node.wait_until_started(sandbox_->id, kUntilCancelled);
  if (started.problem) throw started.problem->to_error();
  sandbox_->placement = started.placement;
  sandbox_->state = model::SandboxState::running;
  work_.record.progress.clear();
}

// A build can wait for room far longer than a create.
Task<> BuildMachine::launch(model::TemplateSource source) {
  for (const Deadline deadline = after(kBuildRoomPatience);; co_await sys::sleep_until(after(5s))) {
    try {
      sandbox_.value().placement = co_await work_.commons.node.launch(*sandbox_, source);
      co_return;
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::no_capacity || error.detail("reason") == "host_disk_full" ||
          Clock::now() > deadline)
        throw;
      work_.report(fmt::format("waiting for room ({})", error.what()));
    }
  }
}

Task<> BuildMachine::stop() {
  if (const std::optional<model::Sandbox> sandbox = std::exchange(sandbox_, std::nullopt)) {
    co_await work_.commons.node.retire(*sandbox, model::SandboxState::deleting);
    if (const auto& image = sandbox->placement.origin.image) work_.commons.node.workshop().forget(*image);
  }
  receipts_.clear();
  memory_.reset();
}

Task<std::shared_ptr<model::Guest>> BuildMachine::guest() {
  return work_.commons.node.guest(work_.record.id);
}

Task<> BuildMachine::run_with(model::Command command, std::function<void(std::string_view)> on_output) {
  const std::shared_ptr<model::Guest> inside = co_await guest();
  // The build as a whole has a deadline.
  const model::ProcessExit exit =
      co_await model::run_to_end(*inside, std::move(command), kUntilCancelled, std::move(on_output));
  work_.log.end_output();
  if (exit.exit_code == 0) co_return;
  throw Error(ErrorKind::failed_precondition, "it exited with code {}{}", exit.exit_code,
              exit.cause ? fmt::format(" ({})", sys::name_of(*exit.cause)) : "");
}

Task<> BuildMachine::run(model::Command command) {
  return run_with(std::move(command), [this](std::string_view bytes) { work_.log.add_output(bytes); });
}

Task<std::string> BuildMachine::ask(model::Command command) {
  std::string answer;
  std::function<void(std::string_view)> gather = [&answer](std::string_view bytes) {
    if (answer.append(bytes).size() > kMaxAnswer)
      throw Error(ErrorKind::protocol, "the guest wrote too much");
  };
  co_await run_with(std::move(command), std::move(gather));
  co_return answer;
}

Task<> BuildMachine::unpack(std::string upload, std::string folder) {
  model::ByteSource archive = co_await work_.bench->read_file(std::move(upload));
  const std::shared_ptr<model::Guest> inside = co_await guest();
  model::FileRequest request{.verb = model::FileVerb::unpack, .path = std::move(folder), .user = "root"};
  co_await inside->work_on_files(std::move(request), std::move(archive));
}

Task<> BuildMachine::save_into(model::Stage& stage) {
  const std::shared_ptr<model::Guest> inside = co_await guest();
  co_await inside->quiesce();
  const model::SaveRequest request{.with_memory = false};
  const model::Stored stored = co_await work_.commons.node.save(sandbox_.value(), request);
  work_.holds.push_back(stored.hold);
  stage.steps = sandbox_->saved = stored.state;
  stage.parts[stored.state.moment] = stored.state.added_bytes;
}

}  // namespace paddock::control
