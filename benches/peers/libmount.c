/*
 * Usage: libmount FILE [PATH]
 *
 * For each line of input, reads the table with libmount, and prints the nanoseconds taken and the
 * number of mounts. Given PATH, it finds the mount that holds it and that mount's propagation, and
 * prints the mount point in place of the number.
 */
#include <err.h>
#include <libmount/libmount.h>
#include <limits.h>
#include <stdio.h>
#include <time.h>

static long long now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000000000LL + time.tv_nsec;
}

int main(int argc, char **argv)
{
	while (getchar() != EOF) {
		long long started = now();
		struct libmnt_table *table = mnt_new_table_from_file(argv[1]);
		char result[PATH_MAX];

		if (!table)
			errx(1, "cannot read %s", argv[1]);
		if (argc > 2) {
			struct libmnt_fs *holder = mnt_table_find_mountpoint(table, argv[2], MNT_ITER_BACKWARD);
			unsigned long propagation;

			if (!holder || mnt_fs_get_propagation(holder, &propagation))
				errx(1, "no mount holds %s", argv[2]);
			snprintf(result, sizeof result, "%s", mnt_fs_get_target(holder));
		} else {
			snprintf(result, sizeof result, "%d", mnt_table_get_nents(table));
		}
		mnt_unref_table(table);
		printf("%lld %s\n", now() - started, result);
		fflush(stdout);
	}
	return 0;
}
