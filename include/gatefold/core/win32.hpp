// The functions of 64-bit Windows that the library calls. <windows.h> would fill the user's file with macros, `min` and
// `max` among them. These declarations equal its own, so a user can include it before or after.
#pragma once

#ifdef _WIN32
static_assert(sizeof(void*) == 8, "gatefold: on Windows the library needs a 64-bit build");

struct HINSTANCE__;
struct _OVERLAPPED;
struct _SECURITY_ATTRIBUTES;

extern "C" {
__declspec(dllimport) int CloseHandle(void*);
__declspec(dllimport) void* CreateFileMappingW(void*, _SECURITY_ATTRIBUTES*, unsigned long, unsigned long,
                                               unsigned long, const wchar_t*);
__declspec(dllimport) void* CreateFileW(const wchar_t*, unsigned long, unsigned long, _SECURITY_ATTRIBUTES*,
                                        unsigned long, unsigned long, void*);
__declspec(dllimport) int FlushFileBuffers(void*);
__declspec(dllimport) void* GetCurrentProcess();
__declspec(dllimport) unsigned long GetLastError();
__declspec(dllimport) HINSTANCE__* GetModuleHandleW(const wchar_t*);
__declspec(dllimport) long long (*GetProcAddress(HINSTANCE__*, const char*))();
__declspec(dllimport) int GetProcessAffinityMask(void*, unsigned long long*, unsigned long long*);
__declspec(dllimport) int IsProcessorFeaturePresent(unsigned long);
__declspec(dllimport) void* MapViewOfFile(void*, unsigned long, unsigned long, unsigned long, unsigned long long);
__declspec(dllimport) int ReadFile(void*, void*, unsigned long, unsigned long*, _OVERLAPPED*);
__declspec(dllimport) int UnmapViewOfFile(const void*);
}
#endif
