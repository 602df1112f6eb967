"""Running a study file's analyses, and writing them as one page, workbook or JSON file."""
