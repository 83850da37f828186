#include <dowel/base.h>

#define TEXT(major, minor, patch) #major "." #minor "." #patch
#define EXPANDED_TEXT(major, minor, patch) TEXT(major, minor, patch)

const char *dowel_version(void)
{
    return EXPANDED_TEXT(DOWEL_VERSION_MAJOR, DOWEL_VERSION_MINOR, DOWEL_VERSION_PATCH);
}
