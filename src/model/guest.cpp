#include "model/guest.h"

#include "sys/ids.h"

namespace paddock::model {

Task<ProcessExit> run_to_end(Guest& guest, Command command, Deadline deadline,
                             std::function<void(std::string_view)> on_output) {
  const std::string program = command.argv.at(0);
  AttachRequest request{.process_id = sys::make_id("proc_"), .start = std::move(command)};
  const std::unique_ptr<ProcessStream> process = co_await guest.attach(std::move(request));
  while (Clock::now() < deadline) {
    const std::optional<ProcessEvent> event = co_await process->next(deadline);
    if (!event) break;
    if (const auto* chunk = std::get_if<OutputChunk>(&*event)) on_output(chunk->data);
    if (const auto* exit = std::get_if<ProcessExit>(&*event)) co_return *exit;
  }
  throw Error(ErrorKind::timed_out, "{} did not end in time", sys::quote(program));
}

}  // namespace paddock::model
