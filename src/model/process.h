#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include <boost/describe/class.hpp>
#include <boost/describe/enum.hpp>

#include "sys/time.h"

namespace paddock::model {

using Environment = std::map<std::string, std::string>;

constexpr const char* kUsualPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

struct TerminalSize {
  std::uint16_t cols = 80;
  std::uint16_t rows = 24;
};
BOOST_DESCRIBE_STRUCT(TerminalSize, (), (cols, rows))

// With `process`, its children are let be, and are no longer waited for once it has ended.
enum class SignalTarget : std::uint8_t { group, tree, process };
BOOST_DESCRIBE_ENUM(SignalTarget, group, tree, process)

struct Command {
  std::vector<std::string> argv;
  std::optional<std::string> cwd;   // Default: the template's, or else the user's home.
  std::optional<std::string> user;  // Default: the template's user.
  Environment env;
  std::optional<std::int64_t> timeout_ms;
  SignalTarget timeout_target = SignalTarget::tree;
  std::optional<std::string> tag;  // A name of the user's choice.
  bool open_stdin = false;
  bool has_socket_stdin = false;  // Makes that true if it is started over WebSocket.
  // Whether the command lasts until every holder of its stdout and stderr has let go.
  bool wait_for_pipes = false;
  std::optional<TerminalSize> terminal;  // In place of pipes. All its output is stdout.
};
BOOST_DESCRIBE_STRUCT(Command, (),
                      (argv, cwd, user, env, timeout_ms, timeout_target, tag, open_stdin, has_socket_stdin,
                       wait_for_pipes, terminal))

enum class ExitStatus : std::uint8_t { exited, signaled, timed_out };
BOOST_DESCRIBE_ENUM(ExitStatus, exited, signaled, timed_out)

// The guest's limit that a failed command ran into.
enum class ExitCause : std::uint8_t { out_of_memory, process_limit, disk_full };
BOOST_DESCRIBE_ENUM(ExitCause, out_of_memory, process_limit, disk_full)

struct ProcessExit {
  ExitStatus status = ExitStatus::exited;
  int exit_code = 0;
  std::optional<int> signal;
  std::optional<ExitCause> cause;
  Time ended_at;
  bool output_open =
      false;  // A child still holds stdout or stderr, and what it writes from now on is dropped.
};
BOOST_DESCRIBE_STRUCT(ProcessExit, (), (status, exit_code, signal, cause, ended_at, output_open))

struct ProcessInfo {
  std::string id;
  int pid = 0;
  std::vector<std::string> argv;
  std::optional<std::string> cwd;
  std::optional<std::string> user;
  Environment env;  // The command's own.
  std::optional<std::string> tag;
  std::optional<ProcessExit> exit;
};
BOOST_DESCRIBE_STRUCT(ProcessInfo, (), (id, pid, argv, cwd, user, env, tag, exit))

// In place of a process's id, these and a pid or a tag name the latest that has it.
constexpr std::string_view kByPid = "pid:";
constexpr std::string_view kByTag = "tag:";

// Running processes in the order of their ids.
struct ProcessQuery {
  std::string after_id;
  std::size_t limit = 0;
};
BOOST_DESCRIBE_STRUCT(ProcessQuery, (), (after_id, limit))

struct ProcessPage {
  std::vector<ProcessInfo> processes;
  bool more = false;
};
BOOST_DESCRIBE_STRUCT(ProcessPage, (), (processes, more))

struct AttachRequest {
  std::string process_id;
  std::optional<Command> start;  // Ignored if the process is known already.
  std::uint64_t after_seq = 0;
  bool from_now = false;  // In place of that: nothing that it has already written.
};
BOOST_DESCRIBE_STRUCT(AttachRequest, (), (process_id, start, after_seq, from_now))

struct SignalRequest {
  std::string process_id;
  int signal = 0;
  SignalTarget target = SignalTarget::group;  // The whole tree can only be killed.
};
BOOST_DESCRIBE_STRUCT(SignalRequest, (), (process_id, signal, target))

struct InputRequest {
  std::string process_id;
  // Where the data starts in the whole input. What was already taken is skipped, so a retry is safe.
  std::optional<std::uint64_t> offset;
  bool close = false;
};
BOOST_DESCRIBE_STRUCT(InputRequest, (), (process_id, offset, close))

struct ResizeRequest {
  std::string process_id;
  TerminalSize size;
};
BOOST_DESCRIBE_STRUCT(ResizeRequest, (), (process_id, size))

struct ProcessStarted {
  int pid = 0;
  bool has_terminal = false;
};
BOOST_DESCRIBE_STRUCT(ProcessStarted, (), (pid, has_terminal))

enum class OutputStream : std::uint8_t { out, err };

struct OutputChunk {
  std::uint64_t seq = 0;  // One counter for both streams, from 1.
  OutputStream stream = OutputStream::out;
  std::string data;
};

// The output does not go on from where the reader asked.
struct OutputGap {
  std::uint64_t next_seq = 0;
  bool lost = false;  // False if the reader asked for a place past the end.
};
BOOST_DESCRIBE_STRUCT(OutputGap, (), (next_seq, lost))

using ProcessEvent = std::variant<ProcessStarted, OutputGap, OutputChunk, ProcessExit>;

}  // namespace paddock::model
