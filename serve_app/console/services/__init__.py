"""Operations shared by the console's API and pages."""
