/* In a new fork: copies the pages that steady_note_written_pages found. */
void copy_written_pages(void);
