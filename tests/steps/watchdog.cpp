#include "watchdog.hpp"

#ifdef __linux__
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstddef>

namespace {
std::atomic<std::size_t> locks;
}  // namespace

// The linker's option --wrap sends the program's calls here.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" {
int __real_pthread_mutex_lock(pthread_mutex_t* mutex);
int __wrap_pthread_mutex_lock(pthread_mutex_t* mutex) {
  ++locks;
  return __real_pthread_mutex_lock(mutex);
}
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

std::size_t gatefold::test::locks_in(const std::function<void()>& work) {
  const std::size_t before = locks;
  work();
  return locks - before;
}

std::size_t gatefold::test::page_faults_in(const std::function<void()>& work) {
  rusage before{};
  rusage after{};
  getrusage(RUSAGE_THREAD, &before);
  work();
  getrusage(RUSAGE_THREAD, &after);
  return static_cast<std::size_t>(after.ru_minflt - before.ru_minflt);
}

bool gatefold::test::calls_the_system(const std::function<void()>& work) {
  const pid_t child = fork();
  if (child == 0) {
    sock_filter only_exit[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                               BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
                               BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
                               BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS)};
    const sock_fprog filter{4, only_exit};
    const bool filtered = prctl(PR_SET_DUMPABLE, 0) == 0 && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
                          prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0;
    if (filtered) work();
    syscall(SYS_exit_group, filtered ? 0 : 1);
  }
  int status = 1;
  return child < 0 || waitpid(child, &status, 0) != child || status != 0;
}

bool gatefold::test::can_watch() {
  return !calls_the_system([] {});
}
#else
bool gatefold::test::can_watch() { return false; }
std::size_t gatefold::test::page_faults_in(const std::function<void()>& /*work*/) { return 0; }
std::size_t gatefold::test::locks_in(const std::function<void()>& /*work*/) { return 0; }
bool gatefold::test::calls_the_system(const std::function<void()>& /*work*/) { return true; }
#endif
