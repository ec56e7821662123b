#include "store/sqlite.h"

#include <sqlite3.h>
#include <sys/statvfs.h>

#include <map>

#include "sys/log.h"
#include "sys/workers.h"

namespace paddock::store {
namespace {

// Held back so that, when guests fill the disk, their failures and deletions can still be recorded.
constexpr std::uint64_t kReserveSize = 8 * kMiB;

class Sqlite final : public Database {
 public:
  explicit Sqlite(const fs::path& file)
      : reserve_(file.native() + ".reserve"), connection_(nullptr, sqlite3_close) {
    sys::open_file(file, O_RDWR | O_CREAT);  // SQLite's other files take this one's mode.
    sqlite3* opened = nullptr;
    const int result =
        sqlite3_open_v2(file.c_str(), &opened, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, nullptr);
    connection_.reset(opened);
    check(result);
    // One server owns the file, which spares every query the locking calls.
    run_script("PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL");
    restore_reserve();
  }

  Task<std::uint64_t> size() override {
    co_return co_await thread_.run([&] {
      const std::string file = sqlite3_db_filename(connection_.get(), "main");
      std::uint64_t bytes = 0;
      for (const fs::path& part : {fs::path(file), fs::path(file + "-wal"), reserve_})
        bytes += fs::exists(part) ? fs::file_size(part) : 0;
      return bytes;
    });
  }

  Task<std::vector<Row>> query(Statement statement) override {
    co_return co_await thread_.run([&] { return execute(statement); });
  }

  Task<bool> commit(std::vector<Statement> statements, Durability durability) override {
    co_return co_await thread_.run([&] {
      try {
        if (!has_reserve_) restore_reserve();
        return transact(statements, durability);
      } catch (const Error& error) {
        if (error.kind() != ErrorKind::no_capacity || !std::exchange(has_reserve_, false)) throw;
        log::error("the disk is full; the database is using its reserve");
        fs::remove(reserve_);
        return transact(statements, durability);
      }
    });
  }

 private:
  using Prepared = std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)>;

  void check(int result) const {
    if (result == SQLITE_OK || result == SQLITE_DONE) return;
    // SQLite does not pass on the cause of an error in a commit.
    const bool full =
        result == SQLITE_FULL || (result == SQLITE_IOERR && (errno == ENOSPC || errno == EDQUOT));
    throw Error(full ? ErrorKind::no_capacity : ErrorKind::internal, "the database failed: {}",
                sqlite3_errmsg(connection_.get()));
  }

  void run_script(const char* sql) { check(sqlite3_exec(connection_.get(), sql, nullptr, nullptr, nullptr)); }

  void restore_reserve() {
    struct statvfs disk{};
    has_reserve_ = fs::exists(reserve_);
    if (has_reserve_ || ::statvfs(reserve_.parent_path().c_str(), &disk) != 0) return;
    if (disk.f_bavail * disk.f_frsize < 4 * kReserveSize) return;
    const sys::Fd file(::open(reserve_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
    has_reserve_ = file && ::posix_fallocate(file.get(), 0, kReserveSize) == 0;
  }

  bool transact(const std::vector<Statement>& statements, Durability durability) {
    if (durability != durability_) {
      run_script(durability == Durability::disk ? "PRAGMA synchronous = FULL"
                                                : "PRAGMA synchronous = NORMAL");
      durability_ = durability;
    }
    execute({"BEGIN", {}});
    const auto roll_back = [](sqlite3* open) {
      if (sqlite3_get_autocommit(open) == 0) sqlite3_exec(open, "ROLLBACK", nullptr, nullptr, nullptr);
    };
    const std::unique_ptr<sqlite3, decltype(roll_back)> unless_committed(connection_.get(), roll_back);
    for (const Statement& statement : statements) {
      execute(statement);
      if (statement.must_change && sqlite3_changes(connection_.get()) == 0) return false;
    }
    try {
      execute({"COMMIT", {}});
    } catch (const Error&) {
      // If only its sync failed, a crash would bring it back, until another commit is written over it.
      roll_back(connection_.get());
      sqlite3_exec(connection_.get(), "PRAGMA user_version = 0", nullptr, nullptr, nullptr);
      throw;
    }
    return true;
  }

  sqlite3_stmt* prepare(std::string_view sql) {
    if (const auto known = prepared_.find(sql); known != prepared_.end()) return known->second.get();
    sqlite3_stmt* statement = nullptr;
    check(sqlite3_prepare_v3(connection_.get(), sql.data(), static_cast<int>(sql.size()),
                             SQLITE_PREPARE_PERSISTENT, &statement, nullptr));
    return prepared_.emplace(sql, Prepared(statement, sqlite3_finalize)).first->second.get();
  }

  std::vector<Row> execute(const Statement& statement) {
    const Prepared running(prepare(statement.sql), sqlite3_reset);
    sqlite3_stmt* const handle = running.get();
    for (std::size_t i = 0; i < statement.parameters.size(); ++i) {
      const int index = sqlite3_bind_parameter_index(handle, fmt::format("${}", i + 1).c_str());
      const Value& value = statement.parameters[i];
      if (const auto* text = std::get_if<std::string>(&value)) {
        check(sqlite3_bind_text64(handle, index, text->data(), text->size(), nullptr, SQLITE_UTF8));
      } else if (const auto* number = std::get_if<std::int64_t>(&value)) {
        check(sqlite3_bind_int64(handle, index, *number));
      } else {
        check(sqlite3_bind_null(handle, index));
      }
    }
    std::vector<Row> rows;
    int result = sqlite3_step(handle);
    for (; result == SQLITE_ROW; result = sqlite3_step(handle)) rows.push_back(read_row(handle));
    check(result);
    return rows;
  }

  static Row read_row(sqlite3_stmt* handle) {
    Row row(sqlite3_column_count(handle));
    for (int i = 0; i < std::ssize(row); ++i) {
      const int type = sqlite3_column_type(handle, i);
      if (type == SQLITE_INTEGER) {
        row[i] = std::int64_t{sqlite3_column_int64(handle, i)};
      } else if (type != SQLITE_NULL) {
        const auto* text = reinterpret_cast<const char*>(sqlite3_column_text(handle, i));
        row[i] = std::string(text, sqlite3_column_bytes(handle, i));
      }
    }
    return row;
  }

  fs::path reserve_;
  bool has_reserve_ = false;
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> connection_;
  std::map<std::string_view, Prepared> prepared_;
  Durability durability_ = Durability::disk;
  sys::Workers thread_{1};
};

}  // namespace

std::unique_ptr<Database> open_sqlite(const fs::path& file) {
  try {
    return std::make_unique<Sqlite>(file);
  } catch (const Error& error) {
    throw Error(error.kind(), "cannot open {}: {}", file.native(), error.what());
  }
}

}  // namespace paddock::store
