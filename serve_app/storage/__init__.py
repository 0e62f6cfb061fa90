"""The database: tables, migrations, and the ledger and control stores."""
