// Notices locks, page faults and system calls.
#pragma once

#include <cstddef>
#include <functional>

namespace gatefold::test {

/// Whether the functions below work on this system.
bool can_watch();

/// The mutexes that the work locks.
std::size_t locks_in(const std::function<void()>& work);

/// The pages that the system has to provide during the work.
std::size_t page_faults_in(const std::function<void()>& work);

/// Runs the work in a child process, which the first system call ends.
bool calls_the_system(const std::function<void()>& work);

}  // namespace gatefold::test
