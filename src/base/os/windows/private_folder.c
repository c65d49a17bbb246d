/* A file is private if its owner, and everyone whom its access list lets write, is this user, the administrators or the
 * system. */
#include "base/os/private_folder.h"

#include "base/os/native.h"
#include "base/os/windows/win32.h"

#include <aclapi.h>
#include <io.h>

#define WRITING                                                                                                        \
    (FILE_WRITE_DATA | FILE_APPEND_DATA | FILE_DELETE_CHILD | WRITE_DAC | WRITE_OWNER | GENERIC_WRITE | GENERIC_ALL)

bool user_cache_folder(Text *path) {
    if (!library_variable("LOCALAPPDATA", path))
        return false;
    text_add(path, "/");
    return true;
}

static bool is_trusted(PSID who) {
    static const WELL_KNOWN_SID_TYPE trusted[] = {WinLocalSystemSid, WinBuiltinAdministratorsSid, WinCreatorOwnerSid,
                                                  WinCreatorOwnerRightsSid};
    for (int i = 0; i < COUNT_OF(trusted); i++)
        if (IsWellKnownSid(who, trusted[i]))
            return true;
    union {
        TOKEN_USER user;
        char bytes[sizeof(TOKEN_USER) + SECURITY_MAX_SID_SIZE];
    } own;
    HANDLE token;
    DWORD size;
    if (!OpenProcessToken(GetCurrentProcess(), TOKEN_QUERY, &token))
        return false;
    bool is_own = GetTokenInformation(token, TokenUser, &own, sizeof own, &size) && EqualSid(who, own.user.User.Sid);
    CloseHandle(token);
    return is_own;
}

static bool is_private(HANDLE file) {
    PSID owner;
    PACL list;
    PSECURITY_DESCRIPTOR all;
    if (GetSecurityInfo(file, SE_FILE_OBJECT, OWNER_SECURITY_INFORMATION | DACL_SECURITY_INFORMATION, &owner, NULL,
                        &list, NULL, &all) != ERROR_SUCCESS)
        return false;
    bool is_so = owner && list && is_trusted(owner); /* without a list, anyone may write */
    for (DWORD i = 0; is_so && i < list->AceCount; i++) {
        ACCESS_ALLOWED_ACE *entry;
        is_so = GetAce(list, i, (void **)&entry) && (entry->Header.AceType != ACCESS_ALLOWED_ACE_TYPE ||
                                                     !(entry->Mask & WRITING) || is_trusted(&entry->SidStart));
    }
    LocalFree(all);
    return is_so;
}

bool native_is_private_folder(const char *path) {
    HANDLE folder = open_existing(path, READ_CONTROL, 0);
    bool is_so = folder && is_private(folder);
    if (folder)
        CloseHandle(folder);
    return is_so;
}

static bool is_regular(DWORD attributes) {
    return !(attributes & (FILE_ATTRIBUTE_DIRECTORY | FILE_ATTRIBUTE_REPARSE_POINT));
}

FILE *native_open_private(const char *path, bool mark_used, int64_t *size) {
    HANDLE file =
        open_existing(path, GENERIC_READ | (mark_used ? FILE_WRITE_ATTRIBUTES : 0), FILE_FLAG_OPEN_REPARSE_POINT);
    BY_HANDLE_FILE_INFORMATION facts;
    if (!file)
        return NULL;
    if (!GetFileInformationByHandle(file, &facts) || !is_regular(facts.dwFileAttributes) || !is_private(file)) {
        CloseHandle(file);
        return NULL;
    }
    FILETIME now;
    GetSystemTimeAsFileTime(&now);
    if (mark_used)
        (void)SetFileTime(file, NULL, NULL, &now);
    *size = joined(facts.nFileSizeHigh, facts.nFileSizeLow);
    return stream_of_handle(file, "rb");
}

bool native_measure_file(const char *path, int64_t *size, int64_t *used) {
    WidePath room;
    const wchar_t *wide = widen_path(path, &room);
    WIN32_FILE_ATTRIBUTE_DATA facts;
    if (!wide || !GetFileAttributesExW(wide, GetFileExInfoStandard, &facts) || !is_regular(facts.dwFileAttributes))
        return false;
    *size = joined(facts.nFileSizeHigh, facts.nFileSizeLow);
    *used = joined(facts.ftLastWriteTime.dwHighDateTime, facts.ftLastWriteTime.dwLowDateTime);
    return true;
}

/* It has the access list of its folder, which is private. */
void native_make_private(FILE *stream) {
    (void)stream;
}

void native_inherit_access(FILE *stream, const char *replaced) {
    HANDLE old = open_existing(replaced, READ_CONTROL, 0);
    PSECURITY_DESCRIPTOR all;
    if (old && GetSecurityInfo(old, SE_FILE_OBJECT, DACL_SECURITY_INFORMATION, NULL, NULL, NULL, NULL, &all) ==
                   ERROR_SUCCESS) {
        /* NOLINTNEXTLINE(performance-no-int-to-ptr): the C library gives a handle as a number */
        (void)SetKernelObjectSecurity((HANDLE)_get_osfhandle(_fileno(stream)), DACL_SECURITY_INFORMATION, all);
        LocalFree(all);
    }
    if (old)
        CloseHandle(old);
}
