// Removes the front end's temporary folders when it is killed and cannot.
#pragma once

// Removes a folder, its files, and its subfolders' files. It follows no link.
void sweep_folder(const char *path);

// perflat-helper sweep FOLDER
//
// Returns at once. In the background it removes the folder if standard input ends before a byte comes.
// `argv` starts at "sweep".
int sweep_main(int argc, char **argv);
